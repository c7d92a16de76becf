"""One worker's job."""

import importlib
import os
import re
from dataclasses import replace
from pathlib import Path

from benchmarks.one_size.entries import Entry
from pipelines.atomic import write_text


def record(entry: Entry, folder: Path, split: str, out: Path) -> None:
    """Write a CSV file for each of the entry's seeds that lacks one."""
    trainer = importlib.import_module(f"benchmarks.one_size.with_{os.environ['KERAS_BACKEND']}")
    stem = re.sub(r"[^\w.]+", "-", entry.name)
    files = {seed: out / f"{stem}-{seed}.csv" for seed in entry.seeds}
    if seeds := tuple(seed for seed, file in files.items() if not file.exists()):
        tables = trainer.measure(replace(entry, seeds=seeds), folder, split)
        for seed, table in zip(seeds, tables, strict=True):
            write_text(files[seed], table.to_csv(index=False))
