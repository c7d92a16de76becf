"""The measurements. Each trains the default, and gives rows for its table."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

import scaleproof
from app.evaluation.predictions import is_correct, read_predictions
from app.runs import is_run
from benchmarks.simple_race.folders import copies, laid_out, shuffled

Row = dict[str, Any]

_FEW, _TESTED_OF_A_DRAW, _TESTED_FOR_FORGETTING = 5, 30, 50
_FLAGS = {"protocol": "unscaled", "export": False, "known_rate": 1}
"""They save time, and change no accuracy."""


@dataclass(frozen=True)
class Race:
    """A run that is already in `runs` is not trained again."""

    runs: Path

    def against_baselines(self, name: str, folder: Path) -> Iterator[Row]:
        """The rows of the run's `baselines.csv`."""
        table = pd.read_csv(self._train(name, folder) / "baselines.csv")
        table.loc[0, "classifier"] = "default"
        yield from ({"data": name} | row for row in table.to_dict("records"))

    def every_test_file(self, name: str, folder: Path) -> Row:
        """With those that the report leaves out as near copies of training images."""
        files = sorted(folder.glob("test/*/*"))
        labels = scaleproof.load(self._train(name, folder)).predict(files)["label"]
        accuracy = (labels == [file.parent.name for file in files]).mean()
        return {"data": name, "classifier": "default, on every test file"} | {
            "images": len(files),
            "accuracy": accuracy,
        }

    def five_a_class(self, photos: Path, draw: int) -> Iterator[Row]:
        """Tested on 30 other photos a class."""
        files, name = shuffled(photos, draw), f"five-a-class-{draw}"
        train = copies(files, slice(_FEW), "train")
        test = copies(files, slice(_FEW, _FEW + _TESTED_OF_A_DRAW), "test")
        folder = laid_out(self.runs / "data" / name, lambda: chain(train, test))
        for row in self.against_baselines(name, folder):
            yield {"draw": draw} | {key: row[key] for key in ("classifier", "images", "accuracy")}

    def four_classes(self, photos: Path) -> Path:
        """All but the last class, with 50 photos of each to test on."""
        *old, _ = (files := shuffled(photos, 0))
        kept = {name: files[name] for name in old}
        train = copies(kept, slice(_TESTED_FOR_FORGETTING, None), "train")
        test = copies(kept, slice(_TESTED_FOR_FORGETTING), "test")
        return laid_out(self.runs / "data" / "four-classes", lambda: chain(train, test))

    def new_class(self, photos: Path, draw: int, earlier: Path | None = None) -> Row:
        """From a run on `four_classes`, with five of its photos a class and all the new ones."""
        earlier = earlier or self._train("four-classes", self.four_classes(photos))
        *old, new = (files := shuffled(photos, 0))
        first = _TESTED_FOR_FORGETTING + _FEW * draw
        parts = chain(
            copies({name: files[name] for name in old}, slice(first, first + _FEW), "train"),
            copies({new: files[new]}, slice(_TESTED_FOR_FORGETTING, None), "train"),
            copies(files, slice(_TESTED_FOR_FORGETTING), "test"),
        )
        folder = laid_out(self.runs / "data" / f"new-class-{draw}", lambda: parts)
        run = self._train(f"new-class-{draw}-from-{earlier.name}", folder, start_from=earlier)
        before, after = (read_predictions(each) for each in (earlier, run))
        before, is_new = before[before["scale"] == 100], after["true_class"] == new
        return {"start_from": earlier.name, "draw": draw, "old_images": int((~is_new).sum())} | {
            "old_before": is_correct(before).mean(),
            "old_after": is_correct(after[~is_new]).mean(),
            "new_class": is_correct(after[is_new]).mean(),
        }

    def _train(self, name: str, folder: Path, **flags: Any) -> Path:
        out = self.runs / name
        return scaleproof.train(folder, out=out, resume=is_run(out), **_FLAGS, **flags).folder
