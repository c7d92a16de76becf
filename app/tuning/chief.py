"""KerasTuner's chief: its gRPC service over our oracle, until every trial has ended."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import grpc
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer

from app.evaluation.tables import write_csv
from app.tuning.addresses import HOST, PORT, Address
from app.tuning.crew import POLL_SECONDS, Crew
from app.tuning.leaderboard import leaderboard, trials_table
from app.tuning.oracle import SearchOracle
from app.tuning.records import SearchFolder
from app.tuning.spaces import Space
from pipelines.errors import UserError

_log = logging.getLogger(__name__)


def run_trials(
    oracle: SearchOracle,
    space: Space,
    folder: SearchFolder,
    chief: Address,
    devices: Sequence[dict[str, str]],
) -> None:
    """Keep a worker on each of `devices`, and `trials.csv` and the leaderboard up to date."""
    with (
        Crew(chief, devices, folder.logs, checkpoints=folder.checkpoints) as crew,
        leaderboard(space, oracle.record) as show,
    ):
        shown = None
        while True:
            is_over, record = oracle.is_over, oracle.record
            if record is not shown and record.trials:
                write_csv(trials_table(space, record.trials), folder.trials_path)
                show(shown := record)
            if is_over:
                break
            time.sleep(POLL_SECONDS)
            crew.replace_the_dead()
            crew.kill(oracle.pass_time(POLL_SECONDS))


@contextmanager
def serving(oracle: SearchOracle, address: Address) -> Iterator[Address]:
    """KerasTuner's `start_server` cannot pick a free port, and never returns if a worker dies."""
    # By default gRPC would share the port with another search, and so its workers.
    server = grpc.server(ThreadPoolExecutor(max_workers=1), options=[("grpc.so_reuseport", 0)])
    protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(oracle), server)
    try:
        bound = replace(address, port=server.add_insecure_port(str(address)))
    except RuntimeError:
        raise UserError(
            f"Cannot listen on {address}. Set {HOST} to an address of this machine, and {PORT} "
            "to a free port."
        ) from None
    if address != Address():
        _log.info("Workers can join at %s. It asks for no password.", bound)
    server.start()
    try:
        yield bound
    finally:
        server.stop(grace=1).wait()
