"""Cut the sample again: `python -m pipelines.sources.sample.cut FOLDER_OF_IDX_FILES`."""

import sys
from pathlib import Path

import numpy as np

from pipelines.settings import DataSettings
from pipelines.sources.idx import open_idx
from pipelines.sources.sample import SAMPLE_PATH

IMAGES_PER_CLASS = {"train": 600, "test": 100}


def cut(folder: Path, target: Path) -> None:
    source = open_idx(folder, DataSettings())
    random = np.random.default_rng(0)
    arrays: dict = {}
    for split, count in IMAGES_PER_CLASS.items():
        labels = source.examples["label"][source.examples["split"] == split]
        chosen = [
            random.choice(rows.index, count, replace=False) for _, rows in labels.groupby(labels)
        ]
        rows = np.sort(np.concatenate(chosen))
        arrays[f"x_{split}"] = np.stack([source.load(row, 1)[..., 0] for row in rows])
        arrays[f"y_{split}"] = labels[rows].to_numpy(np.uint8)
    np.savez_compressed(target, **arrays)


if __name__ == "__main__":
    cut(Path(sys.argv[1]), SAMPLE_PATH)
