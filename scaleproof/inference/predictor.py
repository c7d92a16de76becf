"""An export as a classifier. It needs the SavedModel, and none of the model's code."""

from pathlib import Path
from typing import Self

from app.runs import Run
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.exports import RUN_FOLDER, find_version, read_card
from scaleproof.inference.session import ModelSession


class Predictor(Classifier):
    """One version of an export, named as in `flowers/3`. It takes any height and width.

    Example:
        predictor = Predictor.open("saved_models/flowers")
        probabilities = predictor.probabilities(predictor.read(Path("rose.jpg"))[None])
    """

    def __init__(self, version: Path) -> None:
        self.folder = version
        self.card = card = read_card(version)
        self.session = ModelSession(version)
        name, run = "/".join(version.absolute().parts[-2:]), Run(version / RUN_FOLDER)
        facts = (card.class_names, card.input_shape, card.fit)
        super().__init__(name, self.session.run, *facts, run=run, **card.abilities())

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Load an export's latest version, one version, or a run's export."""
        return cls(find_version(Path(path)))
