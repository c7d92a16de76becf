"""The models and images that every study gets, and the report section that it returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from app.analysis.settings import AnalysisSettings
from app.evaluation.reopening import open_data
from app.evaluation.scoring.selection import choose_images
from app.evaluation.settings import EvaluationSettings
from app.layers.objects.detector import ObjectDetector
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.reporting.style import Plot
from app.runs import Manifest, Run
from pipelines.records.prepared import PreparedData
from pipelines.views.protocols import View
from pipelines.views.rendering import originals, render
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier, Outputs, batch_size_for, joined
from scaleproof.progress import track

# From the whole image to its central half, in whole pixels on either side of a 32-pixel image.
ENLARGEMENTS = tuple(View(keep=side / 32) for side in range(32, 15, -2))
SIZES = tuple(view.scale for view in ENLARGEMENTS)

_MOST_IN_SAMPLE = 500
_VALUES_IN_SAMPLE = 2**24
_MOST_WITH_SECOND_LOOK, _MOST_ORIGINALS = 50, 150
_ORIGINALS_AT_ONCE = 4


@dataclass(frozen=True)
class Finding:
    """One section of the report."""

    title: str
    text: str
    plot: Path | Plot | None = None
    table: pd.DataFrame | None = None
    """Formatted for display. The raw figures are in a CSV file."""


@dataclass(frozen=True)
class Trained:
    name: str
    run: Run
    manifest: Manifest
    model: ImageClassifier


class Context:
    """A run, perhaps a baseline, and images that neither has seen."""

    def __init__(self, settings: AnalysisSettings) -> None:
        runs = settings.runs
        self.settings = settings
        self.folder = runs[0].folder / "analysis"
        self.models = [_trained(run, runs) for run in runs]
        self.own = self.models[0]
        manifest = self.own.manifest
        asked = EvaluationSettings(
            tuple(run.folder for run in runs),
            settings.data,
            class_names=settings.class_names,
            skip_unreadable=settings.skip_unreadable,
        )
        source, data = open_data(asked, manifest)
        if tuple(source.class_names) != manifest.class_names:
            raise UserError(
                f"The data's classes are not those of {settings.run}, in the same order. "
                "Give data with the same classes, or put them in that order with --class-names."
            )
        self.data = PreparedData(source, replace(data, fit=manifest.data.fit), manifest.input_shape)
        self.images, self.notes = choose_images(self.data, runs)
        self.labels = self.images.examples["label"].to_numpy()

    def random(self) -> np.random.Generator:
        """The same stream for every study, so that none depends on which others run."""
        return np.random.default_rng(self.settings.seed)

    def pixels(self, numbers: Sequence[int], views: Sequence[View]) -> np.ndarray:
        """These of the `images` under each view: (images, views, height, width, channels)."""
        rows = self.images.examples.iloc[list(numbers)]
        return np.array(list(self.shown(rows, views, original=False)))

    def shown(
        self, rows: pd.DataFrame, views: Sequence[View], *, original: bool, scans: bool = False
    ) -> Iterator[Sequence[np.ndarray]]:
        """Each row's views, at the input size or with their `original` pixels."""
        source, shape, fit = self.data.source, self.data.shape, self.data.fit
        if scans or (original and self._has_originals):
            return originals(source, rows, np.ones(len(rows), bool), shape, fit, views, scans)
        return render(source, rows, shape, fit, views)

    def outputs(
        self, title: str, models: Sequence[Classifier], rows: pd.DataFrame, views: Sequence[View]
    ) -> list[Outputs]:
        """Each model's, as (rows, views, ...), on the pixels that it gets in an evaluation."""
        parts: list[list[Outputs]] = [[] for _ in models]
        kinds = [(each.reads_originals and self._has_originals, each.scans) for each in models]
        fitted_at_once = max(batch_size_for(self.data.shape) // len(views), 1)
        with track(title, len(models) * len(rows)) as advance:
            for original, scans in set(kinds):
                shown = self.shown(rows, views, original=original, scans=scans)
                count = 1 if scans else _ORIGINALS_AT_ONCE if original else fitted_at_once
                while images := [image for each in islice(shown, count) for image in each]:
                    for at in (at for at, kind in enumerate(kinds) if kind == (original, scans)):
                        parts[at].append(models[at].outputs(images))
                        advance(len(images) // len(views))
        return [
            {name: x.reshape(len(rows), len(views), *x.shape[1:]) for name, x in each.items()}
            for each in map(joined, parts)
        ]

    @property
    def _has_originals(self) -> bool:
        return self.data.source.native_size != self.data.shape[:2]

    @property
    def image_budget(self) -> int | None:
        """The most images to score at many scales, for models that are slow. None is no limit."""
        if any(each.model.looks_twice or each.model.scans for each in self.models):
            return _MOST_WITH_SECOND_LOOK
        reads_originals = any(each.model.reads_originals for each in self.models)
        return _MOST_ORIGINALS if reads_originals and self._has_originals else None

    @cached_property
    def scenes(self) -> pd.DataFrame:
        """Those of the `images` that have real scenes, in random order."""
        if "scenes" not in self.data.source.unit.real_protocols:
            return self.images.examples.iloc[:0]
        rows = self.data.rows(self.images.split, "scenes")
        rows = rows[rows.index.isin(self.images.examples.index)]
        return rows.iloc[self.random().permutation(len(rows))]

    @cached_property
    def sample(self) -> np.ndarray:
        """The indices of some random images; fewer if they are large."""
        return self.random_indices(_MOST_IN_SAMPLE, _VALUES_IN_SAMPLE)

    def random_indices(self, most_images: int, most_values: int) -> np.ndarray:
        """The indices of as many random images as both limits allow."""
        count = min(most_images, max(most_values // int(np.prod(self.data.shape)), 5))
        return self.random().permutation(len(self.labels))[:count]

    @cached_property
    def enlarged(self) -> np.ndarray:
        """The sample at each of `SIZES`, the first of which is unscaled."""
        return self.pixels(self.sample.tolist(), ENLARGEMENTS)


def in_batches(function: Callable[[np.ndarray], np.ndarray], views: np.ndarray) -> np.ndarray:
    """From (images, views, height, width, channels) to the outputs (images, views, ...)."""
    images = views.reshape(-1, *views.shape[2:])
    step = batch_size_for(images.shape[1:])
    parts = [function(images[start : start + step]) for start in range(0, len(images), step)]
    return np.concatenate(parts).reshape(*views.shape[:2], *parts[0].shape[1:])


def _trained(run: Run, runs: Sequence[Run]) -> Trained:
    is_distinct = len({each.name for each in runs}) == len(runs)
    name = run.name if is_distinct or run is runs[0] else f"baseline {run.name}"
    model = load_trained(run.trained_model_path())
    model = model.close_ups() if isinstance(model, ObjectDetector) else model
    return Trained(name, run, run.manifest(), model)
