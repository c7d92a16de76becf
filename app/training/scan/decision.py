"""Whether a scan pays, and with which parts. Only training and validation photos decide."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from app.inference.trained import from_model
from app.layers.scan.classifier import ScanningClassifier
from app.layers.scan.scanner import Scanner
from app.models import ImageClassifier
from app.models.backbones.hub import damage_explained
from app.models.loading import load_keras
from app.models.scan import scan_backbone
from app.recipes import Recipe, hub
from app.recipes.networks import stores_features
from app.training.building import build, working_copy
from app.training.calibration import validation_outputs
from app.training.devices import Execution
from app.training.scan.detector import fit_scanner
from app.training.scan.photos import random_squares
from app.training.scan.pooling import Scored, blend_weights, blended
from app.training.scan.probe import Probe, probe
from app.training.scan.readers import Readers, Trained
from app.training.stored_features import StoredFeatures
from pipelines.atomic import atomic_file
from pipelines.records.prepared import PreparedData
from scaleproof.errors import UserError
from scaleproof.wording import first_line

_SMALLEST_SIDE = 480
"""Of the median photo's longer sides. The first look shows enough of a smaller one."""
_FEWEST_A_CLASS = 8
_ENOUGH_WITHOUT_SCAN, _ENOUGH_WITHOUT_BACKBONE = 0.92, 0.85
"""The accuracies from which a costlier model is not tried."""
_CLEAR_GAIN = 0.03
"""In the validation loss."""
_PHOTOS_TO_LEARN_FROM, _PIXELS_TO_LEARN_FROM = 400, 800e6

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    finding: str | None
    """What was chosen, and why. None where a scan was out of the question."""
    trained: Trained | None = None
    with_first_look: bool = True


@dataclass
class ScanTrial:
    """`model` is the untrained one of the first look. `earlier` is a run's model to start from."""

    model: ImageClassifier
    recipe: Recipe
    data: PreparedData
    execution: Execution
    seed: int = 0
    folder: Path | None = None
    mirror: bool | None = None
    earlier: tuple[ScanningClassifier, list[str]] | None = None
    new_backbone: bool = False
    """The user has named the scan's network, which may differ from that of `earlier`."""

    def decide(self) -> Decision:
        settings = self.recipe.scan
        assert settings
        # Declining would throw away the weights of a scan to start from.
        may_decline = settings.check_scan and not self.earlier
        if may_decline and (declined := self._declined_at_once()):
            return declined
        readers = Readers(*self._scanner(), self.data, settings, self.execution, self.seed)
        readers.folder, readers.mirror = self.folder, self.mirror
        options = [] if settings.scan_reader == "backbone" else [readers.small(self.earlier)]
        is_open = (
            settings.scan_reader == "auto"
            and options[0].validation.accuracy < _ENOUGH_WITHOUT_BACKBONE
        )
        if is_open or not options:
            options.append(readers.on_backbone(*self._frozen_reader()))
        # The backbone's export is far larger and slower, so it must win clearly.
        costs = [each.validation.loss + 3 * _CLEAR_GAIN * at for at, each in enumerate(options)]
        trained = options[int(np.argmin(costs))]

        scan, first = trained.validation, self._probe.validation
        gain = scan.loss - (both := blended(scan, first)).loss
        is_comparable = 1 - self._probe.recall < 2.5 * (1 - scan.accuracy) + 0.05
        pools = gain > _CLEAR_GAIN * (0 if is_comparable else 5)
        figures = (
            f"on {len(scan.labels):,} validation photos, the scan gets {scan.accuracy:.0%} and the "
            f"whole photo {first.accuracy:.0%}"
        )
        if may_decline and (both if pools else scan).loss > first.loss - _CLEAR_GAIN:
            return Decision(f"Not scanning for small objects: {figures}. --scan overrides this.")
        return Decision(self._described(trained.model, figures, pools), trained, pools)

    def _declined_at_once(self) -> Decision | None:
        assert self.recipe.scan
        rows = self.data.shuffled_train
        if rows[["height", "width"]].max(axis=1).median() < _SMALLEST_SIDE:
            return Decision(None)
        reason = ""
        if rows["label"].value_counts().median() < _FEWEST_A_CLASS:
            reason = f"finding them takes {_FEWEST_A_CLASS} training photos a class"
        elif self.data.cross_validates:
            reason = "there are too few photos to judge a scan on. --scan overrides this"
        elif (recall := self._probe.recall) >= _ENOUGH_WITHOUT_SCAN:
            reason = f"the whole photo already gets {recall:.0%} in cross-validation"
        else:
            try:
                fetch_backbone(self.recipe.scan.scan_backbone)
            except UserError as error:
                reason = f"its network is missing. {first_line(error).rstrip('.')}"
        return Decision(f"Not scanning for small objects: {reason}.") if reason else None

    def _described(self, model: ScanningClassifier, figures: str, pools: bool) -> str:
        reader = "the backbone" if model.head.pooling else "a small network"
        said = f"Scanning for small objects: {figures}. The {model.windows.count} best windows are "
        said += f"read by {reader}, and {'counted' if model.pooling.counts else 'the best decides'}"
        said += ", together with the whole photo." if pools else "."
        if (label := model.pooling.without_object) is not None:
            said += f" {self.data.class_names[label]!r} is the answer when no other class is found."
        return said

    @cached_property
    def _working(self) -> ImageClassifier:
        if self.execution.precision == "float32":
            return self.model
        return working_copy(self.model, self.recipe, self.data, self.seed, self.execution.policy)

    @cached_property
    def _probe(self) -> Probe:
        """Training reads the same stored features, so this costs little if the scan is declined."""
        return probe(StoredFeatures(self._working.reader, self.recipe, self.data, 32, 0), self.data)

    def _frozen_reader(self) -> tuple[keras.Model, keras.Model, tuple[int, int]]:
        """The first look's own, unless training will change that."""
        model = self.model
        if not stores_features(self.recipe.network):
            model = build(self.recipe, self.data, self.seed)
            model.reader.set_weights(self.model.reader.get_weights())
        assert model.head.pooling
        return model.reader, self._working.reader, model.head.pooling.grid

    def _scanner(self) -> tuple[Scanner, np.ndarray]:
        """With its templates' margins. It is stored, so a resumed run finds the same windows."""
        path = self.folder and self.folder / "scanner.keras"
        if path and path.is_file():
            (scanner,) = load_keras(path, "Delete it, and resume.").layers
            return scanner, np.load(path.with_suffix(".npy"))
        scanner, margins = self._inherited_scanner() or self._new_scanner()
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path.with_suffix(".npy"), margins)
            with atomic_file(path) as scratch:
                keras.Sequential([keras.Input(self.model.input_shape[1:]), scanner]).save(scratch)
        return scanner, margins

    def _inherited_scanner(self) -> tuple[Scanner, np.ndarray] | None:
        """An earlier run's, if that knows all these classes."""
        names = self.data.class_names
        if self.new_backbone or not (self.earlier and set(names) <= set(self.earlier[1])):
            return None
        (model, known), old = self.earlier, self.earlier[0].locator
        assert isinstance(old, Scanner)
        labels = np.array([known.index(name) for name in names])
        scanner, units = old.replace(templates=len(names)), np.r_[: old.hidden, old.hidden + labels]
        scanner.project.set_weights([values[..., units] for values in old.project.get_weights()])
        scanner.regress.set_weights(old.regress.get_weights())
        return scanner, (labels != model.pooling.without_object).astype(float)

    def _new_scanner(self) -> tuple[Scanner, np.ndarray]:
        assert self.recipe.scan
        _log.info("Looking for small objects that tell the classes apart.")
        rows, classes = self.data.shuffled_train, len(self.data.class_names)
        affordable = _PIXELS_TO_LEARN_FROM / (rows["height"] * rows["width"]).mean()
        count = int(min(_PHOTOS_TO_LEARN_FROM, affordable))
        # The classes take turns, so that a rare one is there in full.
        turns = rows.groupby("label").cumcount()
        rows = rows[turns <= max(turns.nsmallest(count).max(), 12)]
        sample = random_squares(self.data.source, self.data.shape[2], rows, self.seed)
        backbone = loaded_backbone(self.recipe.scan.scan_backbone, sample)
        scanner = Scanner(backbone, classes, name="scanner")
        return scanner, fit_scanner(scanner, self.data, rows, self.seed)


def could_scan(examples: pd.DataFrame) -> bool:
    """Whether these photos are large and many enough for a scan, once their splits are drawn."""
    pool = examples[examples["split"].isin(("", "train"))]
    sizes, drawn = pool["label"].value_counts(), 1 if "test" in set(examples["split"]) else 3
    is_large = pool[["height", "width"]].max(axis=1).median() >= _SMALLEST_SIDE
    return is_large and sizes.median() >= _FEWEST_A_CLASS + drawn and sizes.min() > 2


def loaded_backbone(name: str, sample: np.ndarray) -> keras.Model:
    """`scan_backbone`, with a message for each fault of its files."""
    fetch_backbone(name)
    with damage_explained(name):
        return scan_backbone(name, sample)


def fetch_backbone(name: str) -> None:
    try:
        hub.fetch(name)
    except UserError as error:
        raise UserError(str(error).replace(hub.WITHOUT_BACKBONE, "give --no-scan")) from error


def with_context(
    model: ScanningClassifier, context: ImageClassifier, data: PreparedData
) -> ScanningClassifier:
    """The scan, pooled with a calibrated model of the whole photo by the validation photos."""
    if model.head.pooling and _is_equal(model.reader, context.reader):
        model = model.replace(reader=context.reader)  # an export then holds the backbone once
    model, names = model.replace(context=context), ("scan_logits", "context_logits")

    def both(model: ImageClassifier, images: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        seen = model.look(images)
        return {name: seen[name] for name in names}

    scored = validation_outputs(from_model("", model, data.class_names, data.fit, both), data)
    own, weight = blend_weights(*(Scored(scored[name], scored["label"]) for name in names))
    pooling = model.pooling.replace(temperature=model.pooling.temperature / own)
    return model.replace(pooling=pooling, context_weight=weight)


def _is_equal(first: keras.Model, second: keras.Model) -> bool:
    return all(map(np.array_equal, first.get_weights(), second.get_weights()))
