"""What a search says first, and what passes between it and a worker on another machine."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from keras_tuner.engine.trial import Trial as Message
from keras_tuner.src.distribute import oracle_client
from PIL import ImageOps

from app.recipes import preset
from app.recipes.networks import Pretrained
from app.runs import ExportSettings
from app.tuning import search
from app.tuning.oracle import SearchOracle, as_hyperparameters
from app.tuning.pool import Address
from app.tuning.settings import SearchPlan, SearchSettings
from app.tuning.trials import SearchRecord, Trial
from app.tuning.worker import work
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError
from tests.scenery import photo


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn_plots")
def test_a_frame_that_gives_the_class_away_is_said_before_the_scores(tmp_path, monkeypatch):
    for number in range(60):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        ImageOps.expand(photo(number), 3 * (number % 2), "white").save(folder / f"{number}.png")

    def one_trial(oracle, space, *_):
        trial = Trial(1, space.baseline, 1, 1000, status="completed", score=0.5, seconds=1.0)
        oracle.record = replace(oracle.record, trials=(trial,))

    monkeypatch.setattr(search, "_run_trials", one_trial)
    monkeypatch.setattr("app.evaluation.run_scores.write_report", lambda *_: None)
    data = DataSettings(str(tmp_path / "photos"), image_size=28)
    settings = SearchSettings(trials=1, final_epochs=1)
    plan = SearchPlan(data, preset("lenet5"), ExportSettings(False), ("unscaled",), search=settings)
    summary = search.tune(plan, tmp_path / "search", resume=False, workers=1, address=Address())
    assert summary.headlines[0].startswith("The border, and not the rest")
    page = summary.paths["Report"].read_text()
    assert page.index("The border, and not the rest") < page.index("<table")


def aim_at(chief, monkeypatch):
    monkeypatch.setattr(oracle_client, "TIMEOUT", 120)
    for name, value in chief.variables("guest").items():
        monkeypatch.setenv(name, value)


def test_a_worker_that_asks_during_the_retraining_hears_the_end(tiny_npz, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = Address(port=free.getsockname()[1])
    aim_at(address, monkeypatch)
    guest = oracle_client.OracleClient(None)

    def answer_a_trial():
        result = as_hyperparameters({"score": 0.5, "seconds": 1.0})
        guest.end_trial(Message(result, guest.create_trial("guest").trial_id, "COMPLETED"))

    monkeypatch.setattr(search, "_SHUTDOWN_SECONDS", 0)
    monkeypatch.setattr(search, "_finish", lambda *_: guest.create_trial("late").status)
    plan = SearchPlan(
        DataSettings(str(tiny_npz)),
        preset("lenet5"),
        ExportSettings(export=False),
        search=SearchSettings(trials=1),
    )
    with ThreadPoolExecutor() as elsewhere:
        elsewhere.submit(answer_a_trial)
        heard = search.tune(plan, tmp_path, resume=False, workers=0, address=address)
    assert heard == "STOPPED"


def test_a_worker_without_the_backbone_takes_no_trial(tiny_npz, tmp_path, sampler_for, monkeypatch):
    data = DataSettings(str(tiny_npz), image_size=32)
    only_on_the_chief = Pretrained(backbone=str(tmp_path / "backbone.keras"))
    recipe = replace(preset("plain"), network=only_on_the_chief)
    record = SearchRecord(data, recipe, fingerprint=open_source(data).fingerprint)
    oracle = SearchOracle(record, sampler_for("lenet5", trials=2), lambda _: None)
    with oracle.serving(Address()) as address:
        aim_at(address, monkeypatch)
        with pytest.raises(UserError, match=r"backbone\.keras"):
            work(tmp_path, "", lambda: None)
    assert oracle.record.trials == ()
