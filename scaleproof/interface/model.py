"""A classifier that takes Python's images and answers with a DataFrame."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from scaleproof.errors import UserError
from scaleproof.inference.batches import Result
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.embeddings import embedder, embeddings
from scaleproof.inference.files import CORNERS, classify, find_objects, indexed_rows
from scaleproof.inference.given_boxes import classify_boxes
from scaleproof.inference.objects import close_up_warning, require_detection
from scaleproof.inference.stream import Reading
from scaleproof.interface.boxes import with_photos
from scaleproof.interface.process import borrowed
from scaleproof.interface.values import converted
from scaleproof.tensorflow_setup import use_full_precision
from scaleproof.videos import checked_step

if TYPE_CHECKING:
    import pandas as pd

OneImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

_log = logging.getLogger(__name__)


class Model:
    """What `scaleproof.load` returns. Threads may share one.

    Attributes:
        class_names: In the order of the model's outputs.
        input_shape: The height, width and channels at which it looks at an image.
    """

    def __init__(
        self, classifier: Classifier, embedder: Callable[[], Classifier] | None = None
    ) -> None:
        self._classifier, self._network_embedder = classifier, embedder
        self.class_names = classifier.class_names
        self.input_shape = classifier.input_shape
        self._warning = close_up_warning(classifier)

    def __repr__(self) -> str:
        size = "x".join(map(str, self.input_shape))
        return f"<Model {self._classifier.name}: {size} pixels, {len(self.class_names)} classes>"

    def predict(
        self,
        images: OneImage | Iterable[OneImage] | None = None,
        *,
        boxes: pd.DataFrame | str | os.PathLike[str] | ArrayLike | None = None,
        top_k: int = 1,
        min_probability: float | None = None,
        every: float = 1,
        skip_unreadable: bool = False,
    ) -> pd.DataFrame:
        """Classify images of any size, a batch at a time.

        Args:
            images: One image or any number: paths of images, videos and folders, an image file's
                bytes, PIL images, and RGB or grey arrays from 0 to 255 or from 0 to 1. An array
                may also be a whole batch.
            boxes: Classify these in place of whole images. For each image, a list or an array of
                [xmin, ymin, xmax, ymax] in the upright photo's pixels. Or a DataFrame or a table's
                file with those columns and `path`, for which `images` may be left out.
            top_k: Rows for each image or box, the likeliest class first.
            min_probability: As for `objects`. A whole photo with no object is `unknown`.
            every: The seconds between a video's frames. A frame's path is `clip.mp4#t=12`.
            skip_unreadable: Warn of an image that cannot be read and give it no row, where the
                default is a `UserError`.

        Returns:
            `path`, `label`, `probability`, and any of the outputs `is_known`, `scale` and `box`.
            A box is a list of left, top, right and bottom, as shares of the upright image.
            The index is the image's position in `images`, counting each image of a folder
            and each frame of a video.
            With `boxes`, the further columns are the corners, and the index is the box's position.

        Raises:
            UserError: Also if transparency or a narrow 16-bit range hides the pictures.
        """
        if (top_k := converted("top_k", top_k, int)) < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        model, reading = self._classifier, Reading(partial(_fail, skip_unreadable), _step(every))
        if boxes is not None:
            if min_probability is not None:
                raise UserError("Every given box is classified, so leave out min_probability.")
            with self._borrowed("pipelines"):
                photos, given = with_photos(images, boxes, model.input_shape[-1])
                return _table(classify_boxes(model, photos, given, top_k, reading), CORNERS)
        if images is None:
            raise UserError("Give the images to classify, or a table of boxes with their paths.")
        if min_probability is not None:
            require_detection(model, "min_probability")
        least = _probability(min_probability)
        with self._borrowed():
            if warning := self._warning:
                self._warning = None
                _log.warning("%s", warning)
            return _table(classify(model, images, top_k, reading, least))

    def objects(
        self,
        images: OneImage | Iterable[OneImage],
        *,
        min_probability: float | None = None,
        every: float = 1,
        skip_unreadable: bool = False,
    ) -> pd.DataFrame:
        """Find every object in whole photos, with a model that was trained on boxes.

        Args:
            images: As for `predict`.
            min_probability: Replaces the threshold that validation chose. A lower one finds more
                objects, and gives more false alarms.
            every: As for `predict`.
            skip_unreadable: As for `predict`.

        Returns:
            A row an object, the most certain first: `path`, `label`, `probability`, and `xmin`,
            `ymin`, `xmax` and `ymax` in the upright photo's pixels. A photo with none gets one row
            with only its path, which `dropna(subset="label")` removes. The index is the image's
            position.
        """
        require_detection(self._classifier, "`objects`")
        reading = Reading(partial(_fail, skip_unreadable), _step(every))
        with self._borrowed():
            rows = find_objects(self._classifier, images, reading, _probability(min_probability))
            return _table(rows, CORNERS)

    def embed(self, images: OneImage | Iterable[OneImage], *, every: float = 1) -> np.ndarray:
        """Each image as a vector of length 1, so that a dot product is a cosine similarity.

        Args:
            images: As for `predict`.
            every: As for `predict`.

        Returns:
            float32 (images, width), in the order of the rows of `predict`.

        Raises:
            UserError: If an image cannot be read, since the rows would not match the images.
        """
        with self._borrowed():
            return embeddings(self._embedder, images, _step(every))

    @cached_property
    def _embedder(self) -> Classifier:
        return embedder(self._classifier, self._network_embedder)

    @contextmanager
    def _borrowed(self, *packages: str) -> Iterator[None]:
        with borrowed(*packages, tensorflow=self._classifier.uses_tensorflow):
            if self._classifier.uses_tensorflow:
                use_full_precision()
            yield


def _table(answers: Iterable[Result], corners: Sequence[str] = ()) -> pd.DataFrame:
    import pandas as pd  # `load` and `embed` do without it

    rows = list(indexed_rows(answers))
    table = pd.DataFrame(rows, [row.pop("index") for row in rows])
    columns = dict.fromkeys(["path", "label", "probability", *corners, *table])
    return table.reindex(columns=[*columns])


def _probability(given: object) -> float | None:
    if given is None:
        return None
    if not 0 <= (value := converted("min_probability", given, float)) <= 1:
        raise UserError(f"min_probability must be from 0 to 1, not {value:g}.")
    return value


def _step(given: object) -> float:
    return checked_step(converted("every", given, float), "every")


def _fail(skip_unreadable: bool, problem: str) -> None:
    if not skip_unreadable:
        raise UserError(f"{problem}. skip_unreadable=True goes on without it.")
    _log.warning("%s", problem)
