"""A classifier that takes Python's images and answers with a DataFrame."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from app.evaluation.scoring.classes import read_class_order
from app.inference.classifier import Classifier, use_full_precision
from app.inference.files import classify
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.interface.process import borrowed
from app.keywords import converted
from pipelines.errors import UserError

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
            The index is the image's position in `images`, counting each image of a folder.

        Raises:
            UserError: Also if transparency or a narrow 16-bit range hides the pictures.
        """
        if (top_k := converted("top_k", top_k, int)) < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")

        def fail(problem: str) -> None:
            if not skip_unreadable:
                raise UserError(f"{problem}. skip_unreadable=True goes on without it.")
            _log.warning("%s", problem)

        with borrowed():
            use_full_precision()
            rows = list(classify(self._classifier, images, top_k, fail))
        index = [row.pop("index") for row in rows]
        return pd.DataFrame(rows or {"path": [], "label": [], "probability": []}, index)
