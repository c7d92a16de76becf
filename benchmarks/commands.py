"""The default model's commands on a folder of photos, each timed from its start to its end."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from app.recipes.hub import fetch, pinned_folder
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE

_CHECKOUT = Path(__file__).parents[1]
_FORMATS = {"onnx": "--format onnx", "int8": "--format onnx --quantize int8"}
_PHOTOS_TO_RACE = 96


@dataclass(frozen=True)
class Commands:
    """They run in `work`. Each is timed once, and its output and seconds are kept there."""

    photos: Path
    work: Path
    earlier: Path | None = None
    """A checkout of an earlier release, to time beside this one."""

    def rows(self) -> Iterator[dict[str, Any]]:
        if self.earlier:
            yield self._train("earlier", checkout=self.earlier)
        yield self._train("default")
        yield self._train("unscaled", "--protocol", "unscaled")
        script = ["benchmarks.probe_script", pinned_folder(DEFAULT_BACKBONE), self.photos]
        yield self._timed("script", script) | {"unscaled": float(self._output("script"))}
        for name, version in self.exports().items():
            checkout = self.earlier if name == "earlier" else None
            yield self._timed(f"predict {name}", ["app.predict", version, self.photos], checkout)

    def exports(self) -> dict[str, Path]:
        """The versions, by name. Those in other formats are of the run `default`."""
        for name, flags in _FORMATS.items():
            self._timed(f"export {name}", ["app.export", "default", "--name", name, *flags.split()])
        names = ["earlier"] * bool(self.earlier) + ["default", *_FORMATS]
        return {name: self.work / "saved_models" / name / "1" for name in names}

    def test_photos(self, size: tuple[int, int]) -> np.ndarray:
        """Whether a model looks twice depends on the photo, so these are real ones, and unseen."""
        sources = pd.read_csv(self.work / "default/predictions.csv")["source"].drop_duplicates()
        chosen = sources.sample(
            _PHOTOS_TO_RACE, replace=len(sources) < _PHOTOS_TO_RACE, random_state=0
        )
        return np.stack(
            [Image.open(self.photos / x).convert("RGB").resize(size[::-1]) for x in chosen]
        )

    def _train(self, name: str, *flags: str, checkout: Path | None = None) -> dict[str, Any]:
        command = ["app.train", "--data", self.photos, "--out", name, *flags]
        row = self._timed(f"train {name}", command, checkout)
        accuracy = pd.read_csv(self.work / name / "scales.csv", dtype={"scale": str})
        by_scale = accuracy.set_index("scale")["accuracy"]
        return row | {"unscaled": by_scale["100"], "all_scales": by_scale.get("all")}

    def _timed(
        self, title: str, command: list[Any], checkout: Path | None = None
    ) -> dict[str, Any]:
        """The cache starts with only the backbones, so that no download is timed."""
        if not (record := self.work / f"{title}.seconds").exists():
            shutil.rmtree(cache := self.work / "cache", ignore_errors=True)
            for backbone in (DEFAULT_BACKBONE, SMALL_BACKBONE):
                fetch(backbone)
                shutil.copytree(
                    pinned := pinned_folder(backbone), cache.joinpath(*pinned.parts[-2:])
                )
            paths = [checkout or _CHECKOUT, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
            own = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "SCALEPROOF_CACHE": "cache"}
            with (self.work / f"{title}.txt").open("w") as output:
                started = time.perf_counter()
                options = {"cwd": self.work, "env": os.environ | own, "stdout": output}
                subprocess.run([sys.executable, "-m", *command], check=True, **options)
                record.write_text(f"{time.perf_counter() - started:.1f}")
        return {"command": title, "seconds": float(record.read_text())}

    def _output(self, title: str) -> str:
        return (self.work / f"{title}.txt").read_text()
