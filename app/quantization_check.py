"""Whether a quantised export still answers as well as the float32 one, on validation images."""

import logging

import pandas as pd

from app.evaluation.metrics.detection import average_precision
from app.evaluation.predictions import IS_KNOWN, is_correct
from app.evaluation.scoring.detectors import on_windows
from app.evaluation.scoring.photos import answer_photos
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import Images
from app.runs import Run
from pipelines.records.prepared import PreparedData, Selection
from pipelines.sources import open_source
from pipelines.views.protocols import CONTROL, PHOTOS
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier

MOST_LOSS = 0.01
_MOST_IMAGES = 300

_log = logging.getLogger(__name__)


class QuantizationCheck:
    """For `export_run`. It reads the run's data at once, from `location` if that has moved."""

    def __init__(
        self, run: Run, location: str | None = None, image_root: str | None = None
    ) -> None:
        self._manifest = manifest = run.manifest()
        settings = manifest.data.at(location or manifest.data.data, image_root)
        try:
            source = open_source(settings)
        except UserError as error:
            flags = "--data" + " and --image-root" * bool(manifest.data.image_root)
            error.add_note(f"--quantize needs the run's data. If it moved, give it with {flags}.")
            raise
        manifest.check_same_data(source)
        self._data = PreparedData(source, settings, manifest.input_shape, finds_objects=True)

    def __call__(self, exact: Classifier, quantized: Classifier) -> None:
        quantized.name, exact.name = "int8", "float32"
        models = quantized, exact
        for measure, (own, full) in (self._of_images(models) | self._of_photos(models)).items():
            said = f"{measure} is {own:.1%} in int8 and {full:.1%} in float32"
            if full - own > MOST_LOSS + 1e-9:
                raise UserError(
                    f"{said}. That loses over a point, so nothing was exported. Leave out "
                    "--quantize."
                )
            _log.info("%s.", said)

    def _of_images(self, models: tuple[Classifier, ...]) -> dict[str, list[float]]:
        """At every scale of the run's protocols. `unknown` counts as wrong."""
        data = self._data
        if data.only_photos:
            return {}
        split: Selection = "train" if data.cross_validates else "validation"
        protocols = [
            x for x in data.protocols(self._manifest.protocols) if x not in (PHOTOS, CONTROL)
        ]
        candidates = [Candidate(on_windows(model), data) for model in models]
        answers = score(candidates, Images(split, _sample(data.rows(split))), protocols).predictions
        is_right = is_correct(answers) & answers.get(IS_KNOWN, True)
        shares = [is_right[answers["model"] == model.name].mean() for model in models]
        count = answers["source"].nunique()
        return {f"Accuracy on {count:,} {split} images, over all scales,": shares}

    def _of_photos(self, models: tuple[Classifier, ...]) -> dict[str, list[float]]:
        if not models[0].detection:
            return {}
        photos = _sample(self._data.photos("validation"))
        found = (answer_photos(x, self._data.whole_photos, photos).candidates for x in models)
        shares = [average_precision(photos, each)["ap50"].mean() for each in found]
        return {f"AP50 on {len(photos):,} validation photos": shares}


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(min(len(rows), _MOST_IMAGES), random_state=0).sort_index()
