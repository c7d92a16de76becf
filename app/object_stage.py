"""The stage of a run on boxes that teaches it to find every object in a whole photo."""

import logging
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax

from app.evaluation.metrics.detection import CORNERS, boxes_of, longer_sides, match
from app.layers.head import Head
from app.layers.looks.first_look import FirstLook
from app.layers.objects.detector import ObjectDetector
from app.layers.objects.finder import ObjectFinder
from app.layers.objects.overview import MOST_TOKENS
from app.layers.objects.scanner import FLOOR, MOST_OBJECTS, BoxHead, BoxScanner
from app.models import ImageClassifier
from app.models.scan import new_overview, small_windows
from app.recipes.networks import Pretrained, trunk_of
from app.runs import Manifest, Run
from app.training.building import build
from app.training.devices import choose_execution, find_hardware
from app.training.errors import out_of_memory_explained
from app.training.loop import write_history
from app.training.objects.fusion import fitted_fusion, with_blend
from app.training.objects.scanner import Photos, fit_head
from app.training.objects.tiles import plan_tiles
from app.training.objects.windows import SPANS, Proposals, fit_classifier
from app.training.scan.decision import fetch_backbone, loaded_backbone
from app.training.scan.photos import random_squares
from app.training.variables import copy_values
from pipelines.atomic import atomic_file
from pipelines.records.prepared import PreparedData
from pipelines.views.protocols import PROTOCOLS
from scaleproof.boxes import MARGIN
from scaleproof.errors import UserError
from scaleproof.wording import first_line

_MOST_PHOTOS, _MOST_OVERVIEWS, _MOST_TILES, _PIXELS_TO_SCAN = 3000, 1500, 9000, 600e6
_MOST_FOR_VALIDATION = 300
_TILE_BYTES = 300_000
_TRAINING_FLOOR = -3.2
_LEAST_THRESHOLD = 0.25
_TINY_CLOSE_UP = 32

_log = logging.getLogger(__name__)


def can_find_objects(manifest: Manifest, data: PreparedData) -> bool:
    """Without the scan's network, as on a machine that is offline, the close-ups are kept."""
    if not (data.finds_objects and manifest.recipe.scan):
        return False
    try:
        fetch_backbone(manifest.recipe.scan.scan_backbone)
    except UserError as error:
        _log.warning("Not learning to find objects: %s", first_line(error))
        return False
    return True


@out_of_memory_explained()
def object_stage(model: ImageClassifier, data: PreparedData, run: Run) -> ObjectDetector:
    """`model`, which is trained unless there is a single class, with a finder of objects."""
    manifest, folder = run.manifest(), run.checkpoint_folder / "objects"
    recipe, seed, typed = manifest.recipe, manifest.seed, manifest.typed or ()
    assert recipe.scan
    policy = choose_execution(find_hardware(), recipe.hints, manifest.precision).policy
    scanner = _new_scanner(model, data, manifest)
    reader = model.reader
    if scanner.overview and policy != "float32":
        reader = build(recipe, data, seed, policy).reader
        copy_values(model.reader.variables, reader.variables)
    rows = _in_turns(data.photos("train"), seed)[
        : _MOST_OVERVIEWS if scanner.overview else _MOST_PHOTOS
    ]
    train = Photos(data, rows, scanner, reader)
    some = data.photos("validation").sample(frac=1, random_state=seed)[:_MOST_FOR_VALIDATION]
    checked = Photos(data, some, scanner, reader)
    objects = len(boxes_of(rows))
    _log.info(f"Learning to find objects, from {objects:,} boxes in {len(rows):,} whole photos.")
    _fit_scanner(train, objects, manifest, policy, folder / "scanner.npz")

    affordable = np.searchsorted((rows["height"] * rows["width"]).cumsum(), _PIXELS_TO_SCAN) + 1
    windows = Proposals.of(train, _TRAINING_FLOOR, max(int(affordable), 3 * len(data.class_names)))
    candidates = Proposals.of(checked, FLOOR)
    _log.info(f"Training a small network on {len(windows.labels):,} windows.")
    steps = recipe.scan.scan_steps or min(300 + 20 * objects, 1800 + objects, 4000)
    mirror = recipe.augmentation.mirror if "mirror" in typed else None
    classifier, logits, history = fit_classifier(
        windows, candidates, train, recipe.scan.scan_reader, steps, mirror, seed, policy, folder
    )
    is_single = len(data.class_names) == 1
    write_history(history, run.history_path if is_single else run.scan_history_path, None)

    read = softmax(logits, axis=1)[:, 1:]
    fusion, probabilities = fitted_fusion(candidates.logits, read, candidates.labels)
    finder = ObjectFinder(
        scanner, small_windows(MOST_OBJECTS, SPANS), classifier, fusion, name="finder"
    )
    threshold, f1 = _threshold(checked.rows, candidates, probabilities)
    facts = (threshold, _TINY_CLOSE_UP if is_single else _close_up_side(rows), _usual_aspect(rows))
    if is_single:
        model = (
            model.replace(embedding_width=None) if scanner.overview else _without_backbone(model)
        )
    detector = ObjectDetector(finder, facts, **model.arguments(), name=model.name)
    said = "Finding objects in whole photos, with a scan at full resolution"
    said += " and the backbone's overview" * bool(scanner.overview)
    said += "; a small network reads each find" * bool(fusion[2])
    said += (
        f". On {len(checked.rows):,} validation photos, F1 is {f1:.2f} at the threshold of "
        f"{threshold:.2f}. An image of up to {facts[1]:,} pixels is labelled as a close-up."
    )
    _log.info("%s", said)
    manifest = replace(manifest, scan_finding=said, pretrained_parts=("scan_backbone",))
    if scanner.overview or not is_single:
        manifest = replace(manifest, pretrained_parts=("backbone", "scan_backbone"))
    run.write_manifest(manifest)
    return detector if is_single else with_blend(detector, data)


def _new_scanner(model: ImageClassifier, data: PreparedData, manifest: Manifest) -> BoxScanner:
    """It has an overview if that would show the median object with two patches or more."""
    assert manifest.recipe.scan
    rows, trunk = data.photos("train"), trunk_of(manifest.recipe.network)
    boxes = boxes_of(rows)
    patches = np.sqrt(rows["height"] * rows["width"] / MOST_TOKENS).clip(lower=14)
    are_large = np.median(longer_sides(boxes) / patches[boxes["photo"]]) >= 2
    has_tokens = isinstance(trunk, Pretrained) and trunk.pooling == "attention"
    overview = new_overview(trunk) if are_large and has_tokens else None  # type: ignore[arg-type]
    sample = random_squares(data.whole_photos, data.shape[2], _in_turns(rows, 0), manifest.seed)
    backbone = loaded_backbone(manifest.recipe.scan.scan_backbone, sample)
    head = BoxHead(len(data.class_names), *((96, 3) if overview else (64, 1)), name="head")
    return BoxScanner(backbone, head, overview, name="scanner")


def _fit_scanner(photos: Photos, objects: int, manifest: Manifest, policy: str, file: Path) -> None:
    """Its weights are stored, so a resumed run finds the same windows."""
    scanner, recipe = photos.scanner, manifest.recipe
    assert recipe.scan
    if file.is_file():
        scanner.set_weights([*np.load(file).values()])
        return
    if scanner.overview:
        photos.fit_projection()
    count, random = _tile_count(objects), np.random.default_rng(manifest.seed)
    steps = recipe.scan.scan_steps or 200 + count // (5 if scanner.overview else 4)
    tiles = plan_tiles(
        photos.annotations,
        min(count, 8 * steps),
        scanner.octaves,
        recipe.augmentation.mirror,
        random,
    )
    fit_head(photos, tiles, steps, policy, random)
    file.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(file) as scratch, scratch.open("wb") as opened:
        np.savez(opened, *scanner.get_weights())


def scratch_bytes(data: PreparedData) -> int:
    """About the most that this stage has in temporary files, which are its tiles' features."""
    return _TILE_BYTES * _tile_count(len(data.shuffled_train))


def _tile_count(objects: int) -> int:
    return min(40 * objects, 2000 + 3 * objects, _MOST_TILES)


def _in_turns(photos: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Shuffled, with the classes and the empty photos taking turns. A first part has them all."""
    photos = photos.iloc[np.random.default_rng(seed).permutation(len(photos))]
    labels = photos["boxes"].map(lambda boxes: [*{each.label for each in boxes}] or [-1]).explode()
    turns = labels.groupby(labels.to_numpy()).cumcount().groupby(level=0).min()
    return photos.iloc[np.argsort(turns[photos.index].to_numpy(), kind="stable")]


def _threshold(
    photos: pd.DataFrame, candidates: Proposals, probabilities: np.ndarray
) -> tuple[float, float]:
    """The threshold, and its F1.

    For calibrated probabilities, the best is half of the best F1 (Lipton et al. 2014). That is
    steadier on few objects than the place of the best F1 itself.
    """
    table = pd.DataFrame(candidates.boxes, columns=CORNERS).assign(
        photo=photos.index[candidates.photos],
        label=probabilities.argmax(1),
        probability=probabilities.max(1),
    )
    matches = match(photos, table)
    threshold = round(max(matches.f1(matches.best_threshold()) / 2, _LEAST_THRESHOLD), 2)
    return threshold, matches.f1(threshold)


def _close_up_side(photos: pd.DataFrame) -> int:
    """It holds the widest scene around a large object, but is less than nearly every photo's."""
    widest = MARGIN / min(view.zoom for view in PROTOCOLS["scenes"].views)
    scene = widest * np.percentile(longer_sides(boxes_of(photos)), 99)
    small, usual = photos[["height", "width"]].max(axis=1).quantile([0.05, 0.5])
    return max(int(min(scene, max(0.95 * small, usual / 2))), 1)  # thumbnails do not count


def _usual_aspect(photos: pd.DataFrame) -> float:
    sides = photos[["height", "width"]]
    aspect = float((sides.max(axis=1) / sides.min(axis=1)).round(3).mode()[0])
    return aspect if aspect > 1.05 else 0.0


def _without_backbone(model: ImageClassifier) -> ImageClassifier:
    """With one class there is nothing to tell apart, so its close-ups need no real reader."""
    layers = [keras.Input(model.look_shape), keras.layers.GlobalAveragePooling2D()]
    head = Head(keras.layers.Dense(1, name="logits"), name="head")
    assert model.first_look
    first_look = FirstLook(model.first_look.size, model.first_look.fit, name="first_look")
    return ImageClassifier(
        keras.Sequential(layers, name="reader"), head, first_look, name=model.name
    )
