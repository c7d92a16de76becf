"""A classifier that takes Python's images and answers with a DataFrame."""

import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from app.evaluation.scoring.classes import read_class_order
from app.inference.classifier import Classifier, use_full_precision
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.interface.images import each_image, pixels_of
from app.interface.process import borrowed
from app.keywords import converted
from pipelines.errors import UserError
from pipelines.images import UnreadableImageError
from pipelines.progress import track

OneImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

_log = logging.getLogger(__name__)


class Model:
    """What `scaleproof.load` returns. Threads may share one.

    Attributes:
        class_names: In the order of the model's outputs.
        input_shape: The height, width and channels at which it looks at an image.
    """

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self.class_names = classifier.class_names
        self.input_shape = classifier.input_shape

    @classmethod
    def open(cls, path: Path, settings: ForeignSettings) -> Self:
        classifier = load_classifier(path, settings)
        if not classifier.foreign and settings != ForeignSettings():
            raise UserError(
                f"{path} knows its own pixels, size, fit and classes. Leave out the keywords: "
                "they describe models that were not trained here."
            )
        if not classifier.knows_pixels:
            raise UserError(
                f"{path} does not say which pixels it takes. Give pixel_range, such as (0, 1) or "
                "(0, 255), with any pixel_mean and pixel_std. `evaluate` finds them from your data."
            )
        if settings.class_order:
            names = tuple(read_class_order(settings.class_order))
            if len(names) != (outputs := len(classifier.class_names)):
                raise UserError(f"class_order must name each of the {outputs:,} outputs of {path}.")
            classifier = replace(classifier, class_names=names)
        return cls(classifier)

    def __repr__(self) -> str:
        size = "x".join(map(str, self.input_shape))
        return f"<Model {self._classifier.name}: {size} pixels, {len(self.class_names)} classes>"

    def predict(
        self,
        images: OneImage | Iterable[OneImage],
        *,
        top_k: int = 1,
        skip_unreadable: bool = False,
    ) -> pd.DataFrame:
        """Classify images of any size, a batch at a time.

        Args:
            images: One image or any number: paths, folders, a file's bytes, PIL images, and RGB or
                grey arrays from 0 to 255 or from 0 to 1. An array may also be a whole batch.
            top_k: Rows for each image, the likeliest class first.
            skip_unreadable: Warn of an image that cannot be read and give it no row, where the
                default is a `UserError`.

        Returns:
            `path`, `label`, `probability`, and the model's further outputs: `scale` and `box`.
            A box is a list of left, top, right and bottom, as shares of the upright image.
            The index is the image's position in `images`, counting each file of a folder.
        """
        if (top_k := converted("top_k", top_k, int)) < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        with borrowed():
            use_full_precision()
            batches = self._batches(images, skip_unreadable)
            tables = [self._table(batch, top_k) for batch in batches if batch]
        empty = pd.DataFrame({"path": [], "label": [], "probability": []})
        return pd.concat(tables) if tables else empty

    def _batches(self, images: Any, skip_unreadable: bool) -> Iterator[list["_Read"]]:
        size = self._classifier.batch_size
        listed: Iterable[Any] = each_image(images, self.input_shape[-1])
        if not isinstance(images, Iterable) or isinstance(images, str | list | tuple | pd.Series):
            listed = list(listed)  # all in memory already, or only names
        total = length_hint(listed) or (len(images) if getattr(images, "ndim", 0) == 4 else 0)
        tracker = track("Classifying", total) if total > size else nullcontext(int)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool, tracker as advance:
            # Only files wait their turn. Pixels shrink at once, so few are held at full size.
            started = (
                (at, str(image), pool.submit(self._read, image))
                if isinstance(image, Path)
                else (at, None, self._read(image))
                for at, image in enumerate(listed)
            )
            while waiting := list(islice(started, size)):
                batch = []
                for at, path, read in waiting:
                    pixels = read.result() if isinstance(read, Future) else read
                    if not isinstance(pixels, str):
                        batch.append((at, path, pixels))
                        continue
                    problem = f"Cannot classify {path or f'image {at}'}: {pixels}"
                    if not skip_unreadable:
                        raise UserError(f"{problem}. skip_unreadable=True goes on without it.")
                    _log.warning("%s", problem)
                yield batch
                advance(len(waiting))

    def _read(self, image: Any) -> np.ndarray | str:
        """The pixels as the model should get them, or why there are none."""
        try:
            return self._classifier.fitted(pixels_of(image, self.input_shape[-1]))
        except UnreadableImageError as error:
            return str(error)

    def _table(self, batch: list["_Read"], top_k: int) -> pd.DataFrame:
        positions, paths, pixels = zip(*batch, strict=True)
        outputs = self._classifier.outputs(pixels)
        probabilities = outputs["probabilities"]
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
        rows, labels = np.repeat(np.arange(len(batch)), ranked.shape[1]), ranked.ravel()
        columns = {
            "path": np.array(paths, object)[rows],
            "label": [self.class_names[label] for label in labels],
            "probability": probabilities[rows, labels].astype(float),
        }
        for name in sorted(outputs.keys() - {"probabilities", *columns}):
            columns[name] = outputs[name][rows].tolist()
        return pd.DataFrame(columns, np.array(positions)[rows])


_Read = tuple[int, str | None, np.ndarray]
"""An image's position, path and pixels."""
