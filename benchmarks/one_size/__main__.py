"""Train at one size, and test at others: `python -m benchmarks.one_size final data/ out/`."""

import multiprocessing
import os
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd
from tyro.conf import Positional

from app.console import command, parse
from benchmarks.one_size import entries
from benchmarks.one_size.recording import record
from pipelines.atomic import write_text
from scaleproof.errors import UserError


@dataclass(frozen=True)
class Flags:
    """Race the designs on validation images, or measure the recipes on test images."""

    stage: Positional[Literal["columns", "race", "short", "final"]]
    """`columns` and `short` train for a few epochs on a CPU. The others need a GPU."""
    data: Positional[Path]
    """A folder with fashion.npz, cifar10.npz, mnist.npz and mnist-scale.npz."""
    out: Positional[Path]
    """Gets a CSV file for each run. Runs that have one are not repeated. All of them are joined in
    one-size-STAGE.csv, beside this folder."""
    only: str = ""
    """A regular expression for the entries, such as 'cifar10 cnn-paper'."""
    seeds: tuple[int, ...] | None = None
    """In place of each entry's own."""
    workers: int = 1
    """Processes. With 24, compiling took minutes and 80 GB of GPU memory ran out."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="python -m benchmarks.one_size")
    chosen = [each for each in getattr(entries, flags.stage)() if re.search(flags.only, each.name)]
    if not chosen:
        raise UserError(f"--only {flags.only} matches no entry.")
    flags.out.mkdir(parents=True, exist_ok=True)
    backend = "tensorflow" if flags.stage in ("columns", "short") else "jax"
    os.environ |= {"KERAS_BACKEND": backend, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    split = "validation" if flags.stage in ("columns", "race") else "test"
    chosen = [replace(each, seeds=flags.seeds or each.seeds) for each in chosen]
    with ProcessPoolExecutor(flags.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(record, entry, flags.data, split, flags.out) for entry in chosen]
    for job in jobs:
        job.result()
    table = pd.concat(map(pd.read_csv, sorted(flags.out.glob("*.csv"))))
    write_text(flags.out.with_name(f"one-size-{flags.stage}.csv"), table.to_csv(index=False))


if __name__ == "__main__":
    main()
