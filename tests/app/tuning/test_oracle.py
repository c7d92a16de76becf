"""The oracle behind KerasTuner's real gRPC service and client."""

import json
from contextlib import contextmanager
from dataclasses import replace

import pytest
from keras_tuner.engine.trial import Trial as Message
from keras_tuner.src.distribute.oracle_client import OracleClient

from app.tuning.oracle import LEASE_SECONDS, NUMBER, SearchOracle, as_hyperparameters
from app.tuning.pool import Address
from app.tuning.settings import SearchPlan, SearchSettings
from app.tuning.trials import Search, SearchRecord
from scaleproof.errors import UserError

RECORD = SearchRecord(search=SearchSettings(trials=2), fingerprint="")


@pytest.fixture
def folder(tmp_path):
    folder = Search(tmp_path)
    folder.write_manifest(RECORD)
    return folder


@pytest.fixture
def chief(folder, sampler_for, monkeypatch):
    """Starts a chief on what the folder holds, and yields its oracle and a client."""

    @contextmanager
    def start():
        oracle = SearchOracle(
            folder.manifest(), sampler_for("lenet5", trials=2), folder.write_manifest
        )
        with oracle.serving(Address()) as address:
            for name, value in address.variables("worker").items():
                monkeypatch.setenv(name, value)
            yield oracle, OracleClient(None)

    return start


def finish(client, trial, score=0.123456789012):
    result = as_hyperparameters({"score": score, "seconds": 1.0})
    client.end_trial(Message(result, trial.trial_id, "COMPLETED"))


def test_a_worker_waits_for_the_others_and_then_hears_the_end(chief, folder):
    with chief() as (oracle, client):
        first, second = client.create_trial("a"), client.create_trial("b")
        finish(client, first)
        assert folder.manifest().trials[0].score == 0.123456789012
        assert (client.create_trial("a").status, oracle.is_over) == ("IDLE", False)
        finish(client, second)
        assert (client.create_trial("a").status, oracle.is_over) == ("STOPPED", True)


def test_a_silent_workers_trial_goes_to_another_and_its_late_answer_is_ignored(chief, folder):
    with chief() as (oracle, client):
        silent, beating = client.create_trial("a"), client.create_trial("b")
        for given_up in ([], [], ["a"]):
            assert oracle.pass_time(LEASE_SECONDS / 2) == given_up
            client.update_trial(beating.trial_id, {})
        assert [trial.status for trial in folder.manifest().trials] == ["waiting", "running"]
        again = client.create_trial("c")
        assert again.hyperparameters.values == silent.hyperparameters.values
        finish(client, again, 0.5)
        finish(client, silent, 0.9)
        assert (folder.manifest().trials[0].score, folder.manifest().trials[0].workers_lost) == (
            0.5,
            1,
        )


def test_a_trial_that_keeps_killing_its_worker_fails_and_the_search_goes_on(chief, folder):
    with chief() as (_, client):
        numbers = [client.create_trial("a").hyperparameters[NUMBER] for _ in range(4)]
    assert numbers == [1, 1, 1, 2]
    assert folder.manifest().trials[0].status == "failed"
    assert "died 3 times" in folder.manifest().trials[0].message


def test_a_new_chief_keeps_what_ended_and_blames_no_trial_for_the_old_ones_death(chief, folder):
    with chief() as (_, client):
        finish(client, client.create_trial("a"))
        interrupted = client.create_trial("a")
    with chief() as (_, client):
        assert client.create_trial("a").hyperparameters.values == interrupted.hyperparameters.values
    states = [(trial.status, trial.workers_lost) for trial in folder.manifest().trials]
    assert states == [("completed", 0), ("running", 0)]


def test_a_second_chief_cannot_share_a_port(folder, sampler_for):
    oracle = SearchOracle(RECORD, sampler_for("lenet5", trials=2), folder.write_manifest)
    with oracle.serving(Address()) as address, pytest.raises(UserError, match="Cannot listen"):
        oracle.serving(address).__enter__()


@pytest.mark.parametrize(
    ("text", "message"), [("", "damaged"), (json.dumps({"format_version": 99}), "newer")]
)
def test_an_unreadable_record_is_explained(folder, text, message):
    folder.manifest_path.write_text(text)
    with pytest.raises(UserError, match=message):
        folder.manifest()


def test_a_repeated_command_finds_its_own_search(tmp_path):
    for name, trials in (("search", 2), ("search-2", 2), ("search-10", 3), ("search-x", 2)):
        (tmp_path / name).mkdir()
        Search(tmp_path / name).write_manifest(
            replace(RECORD, search=SearchSettings(trials=trials))
        )
    assert Search.find(SearchPlan(search=RECORD.search), tmp_path / "search").name == "search-2"
    other = Search.find(SearchPlan(seed=1, search=SearchSettings(trials=3)), tmp_path / "search")
    with pytest.raises(UserError, match="--seed is 1, but the search has 0"):
        other.check_resumable(SearchPlan(seed=1, search=SearchSettings(trials=3)))
    assert Search.find(SearchPlan(search=RECORD.search), tmp_path / "none") is None
