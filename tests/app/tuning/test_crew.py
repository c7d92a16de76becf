import time

import psutil
import pytest

from app.tuning.addresses import HOST, NAME, PORT, Address, read_address
from app.tuning.crew import Crew, assign_devices
from pipelines.errors import UserError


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
def test_each_worker_sees_one_of_the_gpus_that_the_user_allows(workers, gpus, listed, expected):
    environment = {} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}
    devices = assign_devices(workers, gpus, 8, environment)
    assert [device["CUDA_VISIBLE_DEVICES"] for device in devices] == expected


@pytest.mark.parametrize(("workers", "threads"), [(1, None), (2, "4"), (20, "1")])
def test_workers_share_the_cores(workers, threads):
    assert assign_devices(workers, 0, 8, {})[0].get("TF_NUM_INTRAOP_THREADS") == threads


def test_kerastuners_variables_decide_the_address_and_the_role():
    assert read_address({}) == Address("127.0.0.1", 0, "chief")
    worker = read_address({HOST: "::1", PORT: "8000", NAME: "tuner0"})
    assert (str(worker), worker.is_chief) == ("[::1]:8000", False)
    everywhere = read_address({HOST: "0.0.0.0", PORT: "8000", NAME: "chief"})
    assert (everywhere.is_chief, everywhere.variables("own")[HOST]) == (True, "127.0.0.1")
    with pytest.raises(UserError, match=f"Set {PORT} and {NAME} too"):
        read_address({HOST: "127.0.0.1"})
    with pytest.raises(UserError, match="from 1 to 65535"):
        read_address({HOST: "127.0.0.1", PORT: "http", NAME: "chief"})


def test_a_worker_that_cannot_start_is_not_started_for_ever(tmp_path):
    broken = {"PYTHONHASHSEED": "Python refuses this"}

    def watch():
        with Crew(Address(), [broken], tmp_path, checkpoints=tmp_path) as crew:
            for _ in range(6000):
                time.sleep(0.01)
                crew.replace_the_dead()

    with pytest.raises(UserError, match=r"3 times before it could begin.*worker-1\.log"):
        watch()
    assert (tmp_path / "worker-1.log").read_text().count("PYTHONHASHSEED must") == 3


def test_a_frozen_worker_that_is_given_up_is_replaced_and_the_other_is_left(tmp_path):
    before = set(psutil.Process().children())

    def workers():
        return set(psutil.Process().children()) - before

    with Crew(Address(), [{}, {}], tmp_path, checkpoints=tmp_path) as crew:
        frozen, other = workers()
        while NAME not in frozen.environ():  # empty until the new program is loaded
            time.sleep(0.01)
        frozen.suspend()
        crew.kill([frozen.environ()[NAME], "on another machine"])
        for _ in range(6000):
            crew.replace_the_dead()
            if frozen not in workers():
                break
            time.sleep(0.01)
        assert (frozen in workers(), other in workers(), len(workers())) == (False, True, 2)
    assert not workers()
