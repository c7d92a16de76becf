"""Classifying boxes that the caller gives, with any model, as the protocol `unscaled` does."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scaleproof.boxes import GivenBox, MisplacedBoxError, close_up_windows
from scaleproof.inference import labels
from scaleproof.inference.batches import Result
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.inference.files import CORNERS, Row
from scaleproof.inference.stream import Reading, results
from scaleproof.wording import counted

_log = logging.getLogger(__name__)


def read_boxes(model: Classifier, pixels: np.ndarray, boxes: np.ndarray) -> Outputs:
    """`probabilities` and any `is_known` for boxes (n, 4) in the pixels of one photo (H, W, c).

    Whoever gave a box has decided that it holds an object, so take labels from `probabilities`
    alone. A second threshold would add this model's misses to their detector's.
    """
    crops = box_crops(pixels, boxes)
    batches = (crops[at : at + model.batch_size] for at in range(0, len(crops), model.batch_size))
    return joined(box_outputs(model.outputs([*map(model.close_up, some)])) for some in batches)


def box_crops(pixels: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    """Each box's window, as a view of the photo."""
    height, width, _ = pixels.shape
    inside = np.clip(boxes, 0, (width, height, width, height))
    windows = close_up_windows(inside, np.array([width, height]))
    return [pixels[top:bottom, left:right] for left, top, right, bottom in windows]


def box_outputs(outputs: Outputs) -> Outputs:
    return {name: outputs[name] for name in ("probabilities", "is_known") if name in outputs}


def classify_boxes(
    model: Classifier,
    images: Iterable[Any],
    boxes: Sequence[GivenBox],
    top_k: int,
    reading: Reading,
) -> Iterator[Result]:
    """Yield each box's position and `top_k` rows, in order, decoding each of the `images` once.

    `reading.fail` is also told of each box that is not in its photo.
    """
    by_photo = defaultdict(list)
    for at, box in enumerate(boxes):
        by_photo[box.photo].append(at)

    def answer(photo: int, pixels: np.ndarray) -> dict[int, list[Row] | str]:
        answers: dict[int, list[Row] | str] = {}
        placed = {}
        for at in by_photo[photo]:
            try:
                if boxes[at].corners:
                    placed[at] = boxes[at].in_pixels(pixels.shape)
                else:
                    answers[at] = [{}]
            except MisplacedBoxError as error:
                answers[at] = str(error)
        if placed:
            outputs = read_boxes(model, pixels, np.array([*placed.values()]))
            known = outputs.pop("is_known", None)
            names, probabilities = labels.ranked(outputs, model.class_names, top_k)
            for row, (at, corners) in enumerate(placed.items()):
                rest: Row = dict(zip(CORNERS, corners, strict=True))
                rest |= {} if known is None else {"is_known": bool(known[row])}
                ranking = zip(names[row], probabilities[row].tolist(), strict=True)
                answers[at] = [{"label": name, "probability": p} | rest for name, p in ranking]
        return answers

    waiting: dict[int, Result] = {}
    done, doubtful = 0, 0

    def release(photo: float) -> Iterator[Result]:
        """Photos come in order, so a box of an earlier one has its answer or will get none."""
        nonlocal done
        while done < len(boxes) and boxes[done].photo <= photo:
            if done in waiting:
                yield waiting.pop(done)
            done += 1

    for photo in results(model, images, answer, list, replace(reading, every=None)):
        for at, rows in (photo.value or {}).items():
            if isinstance(rows, str):
                reading.fail(rows)
                continue
            waiting[at] = Result(at, path=boxes[at].name or photo.path, value=rows)
            doubtful += rows[0].get("is_known") is False
        yield from release(photo.position)
    yield from release(np.inf)
    if doubtful:
        _log.info(
            "Every box got its likeliest class, but the model would call %s unknown. "
            "`is_known` marks them, in Python and with --json.",
            counted(doubtful, "box", "boxes"),
        )
