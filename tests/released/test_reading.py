"""An earlier release's run keeps that release's reading for its own data, and for no other."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from app import planning, train, tune, workflow
from app.evaluation.reopening import open_data
from app.evaluation.settings import EvaluationSettings
from app.runs import Manifest, Run
from app.tuning import search
from app.tuning.trials import Search, SearchRecord
from pipelines.sources import open_source
from scaleproof.errors import UserError
from tests.scenery import photo

FLAGS = "--data photos/labels.csv --recipe jitter --backbone none --image-size 16 --no-export"
RUN = Path("runs/labels-jitter")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(folder, column="patient_id", names=("a", "b"), first=0):
    Path(folder).mkdir(exist_ok=True)
    rows = [f"path,label,kind,{column}"]
    for number in range(20):
        photo(first + number).save(f"{folder}/{number}.png")
        rows.append(f"{number}.png,other,{names[number % 2]},{number // 2}")
    Path(folder, "labels.csv").write_text("\n".join(rows))


def as_format_4(path):
    stored = json.loads(path.read_text()) | {"format_version": 4}
    stored["data"]["verbatim"] = not stored["data"].pop("reading_version")
    path.write_text(json.dumps(stored))


def settled(command, flags):
    plan = command.parse_flags([*FLAGS.split(), "--label-column", "kind", *flags]).plan
    plan = replace(plan, data=replace(plan.data, reading_version=4))
    data = workflow.prepare_data(plan.recipe, plan.data)
    return planning.settled(plan, data), data


def earlier_run(*flags):
    fields, data = settled(train, flags)
    facts = {"class_names": data.class_names, "input_shape": data.shape, "published": False}
    (run := Run(RUN)).begin(Manifest(**fields, **facts), data.seen())
    as_format_4(run.manifest_path)
    return run


def settle(flags):
    parsed = train.parse_flags(flags.split())
    with ExitStack() as held:
        return planning.settle(parsed.plan, parsed.out, parsed.resume, held)


@pytest.mark.parametrize("out", ["", f"--out {RUN}"])
def test_a_run_resumes_on_a_table_that_is_refused_now(out):
    write_table("photos", "fold")
    earlier_run()
    with pytest.raises(UserError, match="--test-fold"):
        settle(f"{FLAGS} --label-column kind")
    run, manifest, data = settle(f"{FLAGS} --label-column kind --resume {out}")
    assert (run.folder, data.source.fingerprint) == (RUN, manifest.fingerprint)
    assert settle(f"--resume --out {RUN}")[0].folder == RUN


def test_resume_with_nothing_to_resume_reads_by_the_current_rules():
    write_table("photos", "fold")
    with pytest.raises(UserError, match="--test-fold"):
        settle(f"{FLAGS} --label-column kind --resume")


def test_a_search_resumes_on_a_table_that_is_refused_now(monkeypatch):
    write_table("photos", "fold")
    flags = ["--recipe", "cnn", "--image-size", "32"]
    record = SearchRecord(**settled(tune, flags)[0])
    (begun := Search(Path("runs/labels-cnn-search"))).folder.mkdir(parents=True)
    begun.write_manifest(record)
    as_format_4(begun.manifest_path)
    monkeypatch.setattr(search, "_run_trials", lambda *_: None)
    monkeypatch.setattr(search, "_finish", lambda _, __, data, found: (data, found))
    plan = tune.parse_flags([*FLAGS.split(), "--label-column", "kind", *flags]).plan
    data, found = search.tune(plan, None, True, 1, search.Address())
    assert (found.folder, data.source.fingerprint) == (begun.folder, record.fingerprint)


def test_evaluate_reads_moved_data_as_the_run_did_and_new_data_as_is_right_now():
    write_table("photos", names="01")
    stored = earlier_run("--class-names", "a", "b").manifest()
    Path("photos").rename("moved")
    write_table("new", first=20)
    own, _ = open_data(EvaluationSettings((RUN,), "moved/labels.csv"), stored)
    new, _ = open_data(EvaluationSettings((RUN,), "new/labels.csv"), stored)
    assert own.fingerprint == stored.fingerprint
    assert (new.class_names, new.examples["group"].nunique()) == (("a", "b"), 10)


def test_a_warm_start_reads_moved_data_as_the_run_did_and_changed_data_as_is_right_now():
    write_table("photos")
    (run := earlier_run()).model_path.touch()
    shutil.copytree("photos", "moved")
    write_table("photos", first=20)
    own, new = (
        open_source(train.parse_flags(["--start-from", str(RUN), *flags]).plan.data)
        for flags in (["--data", "moved/labels.csv"], [])
    )
    assert own.fingerprint == run.manifest().fingerprint
    assert new.examples["group"].nunique() == 10


def test_a_warm_start_checks_the_mirroring_that_the_earlier_release_allowed():
    write_table("photos", names=("keep-right", "stop"))
    run = earlier_run("--mirror")
    run.model_path.touch()
    assert run.manifest().recipe.augmentation.mirror
    assert not settle(f"--start-from {RUN} --no-export")[1].recipe.augmentation.mirror
