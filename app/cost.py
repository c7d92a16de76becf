"""What a run or a search will take of the disk and of time, said before the work begins."""

import logging
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from rich.filesize import decimal

from app.models import ImageClassifier
from app.object_stage import scratch_bytes
from app.recipes.incremental import Refitting
from app.recipes.networks import Robust, backbone_of, stores_features
from app.runs import Plan
from app.training.scan.decision import could_scan
from app.training.scan.photos import MOST_JUDGED, MOST_SCANNED
from app.training.stored_features import LESS_DISK, feature_store, row_format
from app.training.stored_views import Views, second_look_count, training_views
from pipelines.records.cache import cache_root, free_bytes, nearest_existing, require_room
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import RecordSet
from pipelines.sources.source import DECODERS
from pipelines.views.protocols import PHOTOS, PROTOCOLS
from scaleproof.errors import UserError
from scaleproof.wording import counted

_SCAN_BYTES = 12 * 64 * 64 * 3
"""A photo's windows."""

# Fitted to runs on a CPU. The estimate is meant to be within a factor of two.
_FLOPS_AN_ACTIVATION, _FLOPS_A_STORED_VALUE = 60, 1500
_SECONDS_A_PIXEL, _SECONDS_A_VIEW, _SECONDS_A_STEP = 2e-8, 3e-3, 1e-3
_SECONDS_A_RUN, _SECONDS_A_PARAMETER = 15, 1e-6
_SECONDS_A_DETECTOR, _SECONDS_A_SCANNED_PIXEL = 150, 3e-7
_MOST_CHECKED = 1200
"""Images on which the model is calibrated, and its threshold for `unknown` is set."""

_log = logging.getLogger(__name__)


@dataclass
class Cost:
    """What the cache holds already is not counted, and is marked as in use."""

    plan: Plan
    """With its recipe and its precision decided."""
    data: PreparedData
    trials: int = 0
    """Those left in a search, which also scores scaled validation images."""
    _has_said_disk: bool = False

    def before_building(self) -> None:
        """Building a network from scratch reads every training image, so its disk comes first."""
        if not backbone_of(self.plan.recipe.network):
            self._announce_disk(0, 0)

    def announce(self, model: ImageClassifier, out: Path) -> None:
        """Raises a `UserError` if a disk is too small. `out` is the run's folder, or above it."""
        views, kept = self._missing_features(model.reader)
        cached = self._announce_disk(kept, self._temporary_bytes(model))
        self._require_room_for_models(model, out, cached)
        if self.trials:
            once, trials = _rough(self._seconds(model, views)), counted(self.trials, "trial")
            _log.info(
                "One run of this recipe takes %s. The search has up to %s to go.", once, trials
            )
            return
        more = ", or longer if it scans for small objects" * self._may_scan
        _log.info("From start to export it takes %s%s.", _rough(self._seconds(model, views)), more)

    @property
    def _subject(self) -> str:
        return "This search" if self.trials else "This run"

    def _require_room_for_models(self, model: ImageClassifier, out: Path, cached: int) -> None:
        """These files are written last. They may share a disk with each other and the cache."""
        weights, export = 4 * model.count_params(), self.plan.export
        trained = 4 * sum(prod(each.shape) for each in model.trainable_weights)
        # A checkpoint has the optimizer's two moments, and an export a SavedModel and ONNX.
        # A search keeps every trial's checkpoint, and then writes two runs.
        written = weights + 3 * trained
        searched = max(3 * trained * self.trials, weights + written)
        places = [("--out", out, searched if self.trials else written)]
        places += [("--export-to", export.export_to, 2 * weights)] * export.export
        needed = Counter({free_bytes(cache_root())[1].stat().st_dev: cached})
        for flag, path, size in places:
            folder = nearest_existing(path.absolute())
            needed[disk := folder.stat().st_dev] += size
            if needed[disk] > (free := shutil.disk_usage(folder).free):
                raise UserError(
                    f"With the model's files this would take {decimal(needed[disk])}, and "
                    f"{folder} has {decimal(free)} free. Make room, or put {flag} on a larger disk."
                )

    def _announce_disk(self, features: int, temporary: int) -> int:
        """Returns all that the cache's disk must have room for."""
        kept = features + sum(
            count * each.store.entry.itemsize for each, count in self._missing_records().items()
        )
        advice = LESS_DISK if backbone_of(self.plan.recipe.network) else ""
        require_room(
            cache_root(), kept + temporary, f"{self._subject}'s records and features", advice
        )
        if not self._has_said_disk:
            free, folder = free_bytes(cache_root())
            more = f", and up to {decimal(temporary)} of temporary files" * bool(temporary)
            added = f"{decimal(kept)} to {folder}{more}"
            _log.info("%s adds %s; %s is free.", self._subject, added, decimal(free))
        self._has_said_disk = True
        return kept + temporary

    def _missing_records(self) -> dict[RecordSet, int]:
        data, network = self.data, self.plan.recipe.network
        if data.only_photos:
            return {}
        sets = [] if stores_features(network) else [data.train, data.validation]
        if data.shows_records(original=isinstance(network, Robust)):
            sets += [
                each for name in self._protocols for each in data.scaled("test", name).values()
            ]
            if self.trials:
                sets += data.scaled("validation", data.protocols(self.plan.protocols)[0]).values()
        # A split at scale 100 has the split's own records.
        distinct = {(each.store.folder, each.keys.tobytes()): each for each in sets}
        return {each: len(each.store.missing(each.keys)) for each in distinct.values()}

    def _missing_features(self, reader: keras.Model) -> tuple[int, int]:
        """Views, and their bytes. A backbone that is fine-tuned still checks the labels."""
        data, recipe = self.data, self.plan.recipe
        if data.only_photos or not backbone_of(recipe.network):
            return 0, 0
        views = [Views.plain(each) for each in (data.train, data.validation, data.test)]
        views += training_views(recipe, data)[1:] if stores_features(recipe.network) else []
        store = feature_store(reader, self.plan.precision, data)
        count = len(store.missing(np.concatenate([each.keys for each in views])))
        return count, count * store.entry.itemsize

    def _temporary_bytes(self, model: ImageClassifier) -> int:
        """The most at any one time."""
        data, recipe = self.data, self.plan.recipe
        if data.finds_objects:
            return scratch_bytes(data)
        row = 2 * prod(data.shape)
        if stores_features(recipe.network):
            row = row_format(model.reader, data).dtype.itemsize
        sizes = [self._second_looks(model) * row]
        if isinstance(recipe.incremental, Refitting):
            images = data.train.count + data.validation.count
            sizes.append(2 * images * prod(model.reader.output_shape[1:]))
        if self._may_scan:
            photos = min(data.train.count, MOST_SCANNED) + min(data.validation.count, MOST_JUDGED)
            sizes.append(photos * _SCAN_BYTES)
        return max(sizes)

    def _seconds(self, model: ImageClassifier, new_views: int) -> float:
        data, recipe = self.data, self.plan.recipe
        seconds = _SECONDS_A_RUN + _SECONDS_A_PARAMETER * model.count_params()
        if data.finds_objects:
            photos = data.photos("train")[:1000], data.photos("test")
            pixels = sum((each["height"] * each["width"]).clip(lower=1e6).sum() for each in photos)
            seconds += _SECONDS_A_DETECTOR + _SECONDS_A_SCANNED_PIXEL * pixels
        if data.only_photos:
            return seconds
        look, samples = _flops(model.reader), recipe.total_epochs * data.train.count
        sample = 3 * look
        if stores_features(recipe.network):
            sample = _FLOPS_A_STORED_VALUE * prod(model.reader.output_shape[1:])
        views = new_views + self._second_looks(model)
        seconds += (views * look + samples * sample) / _flops_a_second(self.plan.precision)
        seconds += _SECONDS_A_STEP * samples / recipe.schedule.batch_size

        tested = [(len(data.rows("test", name)), PROTOCOLS[name].views) for name in self._protocols]
        scored = sum(count * len(scales) for count, scales in tested)
        scored += min(_MOST_CHECKED, 8 * data.validation.count) * (recipe.known_rate < 1)
        seconds += scored * (1 + model.looks_twice / 2) * look / _flops_a_second("float32")
        if data.source.is_photos:
            rows = data.source.examples
            pixels = (rows["height"] * rows["width"])[~rows["digest"].duplicated()].sum() / len(
                rows
            )
            decoded = (
                min(views, len(rows)) + sum(self._missing_records().values()) + data.test.count
            )
            seconds += _SECONDS_A_PIXEL * pixels * decoded / DECODERS
        if data.source.is_photos or backbone_of(recipe.network):
            seconds += _SECONDS_A_VIEW * (views + scored) / DECODERS
        return seconds

    def _second_looks(self, model: ImageClassifier) -> int:
        network, locator = self.plan.recipe.network, model.locator
        if (
            not (isinstance(network, Robust) and network.train_on_second_looks)
            or not locator
            or locator.target
        ):
            return 0
        return second_look_count(self.data) if stores_features(network) else self.data.train.count

    @cached_property
    def _protocols(self) -> list[str]:
        names = self.data.protocols(self.plan.protocols)
        return [name for name in names if name != PHOTOS and len(self.data.rows("test", name))]

    @cached_property
    def _may_scan(self) -> bool:
        scan, source = self.plan.recipe.scan, self.data.source
        if not (scan and scan.scan) or source.has_boxes:
            return False
        return not scan.check_scan or bool(could_scan(source.examples))


def _flops(model: keras.Model) -> float:
    """For one image, as if each layer applied all its weights at every place of its output."""
    total = 0.0
    for layer in model.layers:
        if isinstance(layer, keras.Sequential | keras.Function):
            total += _flops(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            _, *places, width = (size or 1 for size in keras.tree.flatten(layer.output)[0].shape)
            total += prod(places) * (2 * layer.count_params() + _FLOPS_AN_ACTIVATION * width)
    return total


def _flops_a_second(precision: str) -> float:
    """What a network reaches on this machine, from the time of a plain matrix product."""
    left, right = tf.ones((1024, 1024), precision), tf.ones((1024, 512), precision)
    times = []
    for _ in range(4):
        began = time.perf_counter()
        tf.matmul(left, right).numpy()
        times.append(time.perf_counter() - began)
    return 0.7 * 2**30 / min(times)


def _rough(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    name, length = next((each for each in units if seconds >= 2 * each[1]), units[-1])
    return f"roughly {counted(round(seconds / length), name)}"
