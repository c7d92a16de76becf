import sys
import time
from contextlib import closing

import psutil
import pytest

from app import tune
from app.tuning.pool import HOST, NAME, PORT, Address, WorkerPool, assign_devices
from scaleproof.errors import UserError


@pytest.mark.parametrize(
    ("workers", "gpus", "listed", "expected"),
    [
        (None, 0, None, ["-1"]),
        (2, 0, "", ["-1", "-1"]),
        (None, 3, None, ["0", "1", "2"]),
        (3, 2, None, ["0", "1", "0"]),
        (None, 2, "5, GPU-8f6d", ["5", "GPU-8f6d"]),
        (None, 1, "2,-1,3", ["2"]),
        (0, 2, None, []),
    ],
)
def test_each_worker_sees_one_of_the_gpus_that_the_user_allows(
    workers, gpus, listed, expected, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed or "")
    devices = assign_devices(workers, gpus, 8)
    assert [device["CUDA_VISIBLE_DEVICES"] for device in devices] == expected


@pytest.mark.parametrize(("workers", "threads"), [(1, None), (2, "4"), (20, "1")])
def test_workers_share_the_cores(workers, threads):
    assert assign_devices(workers, 0, 8)[0].get("TF_NUM_INTRAOP_THREADS") == threads


def test_kerastuners_variables_decide_the_address_and_the_role():
    assert Address.read({}) == Address("127.0.0.1", 0, "chief")
    worker = Address.read({HOST: "::1", PORT: "8000", NAME: "tuner0"})
    assert (str(worker), worker.name) == ("[::1]:8000", "tuner0")
    everywhere = Address.read({HOST: "0.0.0.0", PORT: "8000", NAME: "chief"})
    assert everywhere.variables("own")[HOST] == "127.0.0.1"
    with pytest.raises(UserError, match=f"Set {PORT} and {NAME} too"):
        Address.read({HOST: "127.0.0.1"})
    with pytest.raises(UserError, match="from 1 to 65535"):
        Address.read({HOST: "127.0.0.1", PORT: "http", NAME: "chief"})


@pytest.mark.parametrize(
    ("host", "name", "flags", "is_refused"),
    [
        ("0.0.0.0", "chief", [], True),
        ("::", "chief", [], True),
        ("0", "chief", [], True),
        ("0.0.0.0", "chief", ["--allow-no-key"], False),
        ("0.0.0.0", "tuner1", [], False),  # a worker does not listen
        ("127.0.0.1", "chief", [], False),
        ("::1", "chief", [], False),
        ("localhost", "chief", [], False),
    ],
)
def test_a_chief_listens_beyond_loopback_only_if_that_is_allowed(
    host, name, flags, is_refused, monkeypatch, capsys
):
    monkeypatch.setattr(tune, "load_tensorflow", lambda: sys.exit(0))  # so that nothing listens
    for variable, value in {HOST: host, PORT: "8000", NAME: name}.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(SystemExit, match="2" if is_refused else "0"):
        tune.main(flags)
    assert ("pass --allow-no-key" in capsys.readouterr().err) == is_refused


def test_a_worker_that_cannot_start_is_not_started_for_ever(tmp_path):
    broken = {"PYTHONHASHSEED": "Python refuses this"}

    def watch():
        with closing(WorkerPool(Address(), [broken], tmp_path, tmp_path)) as pool:
            for _ in range(6000):
                time.sleep(0.01)
                pool.tend()

    with pytest.raises(UserError, match=r"3 times before it could begin.*See /"):
        watch()
    assert (tmp_path / "worker-1.log").read_text().count("PYTHONHASHSEED must") == 3


def test_a_frozen_worker_that_is_given_up_is_replaced_and_the_other_is_left(tmp_path):
    before = set(psutil.Process().children())

    def workers():
        return set(psutil.Process().children()) - before

    with closing(WorkerPool(Address(), [{}, {}], tmp_path, tmp_path)) as pool:
        frozen, other = workers()
        while NAME not in frozen.environ():  # empty until the new program is loaded
            time.sleep(0.01)
        frozen.suspend()
        pool.tend([frozen.environ()[NAME], "on another machine"])
        for _ in range(6000):
            pool.tend()
            if frozen not in workers():
                break
            time.sleep(0.01)
        assert (frozen in workers(), other in workers(), len(workers())) == (False, True, 2)
    assert not workers()
