"""A run's baselines in its folder, and their answers for the images that are scored."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from app.evaluation.baselines.inputs import Encoder, read
from app.evaluation.baselines.models import Baselines
from app.evaluation.metrics.baselines import OWN_CLASS_MEANS
from app.evaluation.scoring.classes import spelled_as_data
from app.inference.trained import traced
from app.layers.scan.classifier import ScanningClassifier
from app.models.loading import load_trained
from app.recipes.networks import backbone_of
from app.runs import Run
from pipelines.atomic import atomic_file
from pipelines.records.prepared import PreparedData
from scaleproof.errors import UserError

_NAMES = ("largest class", "linear model on small pixels", "nearest class mean on the backbone")


def save(run: Run, baselines: Baselines, rows: pd.DataFrame, answers: np.ndarray) -> None:
    """With their `answers` for those of the run's own examples that it is scored on."""
    with atomic_file(_path(run)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, rows=rows.index, answers=answers, **baselines._asdict())


def answers_of(run: Run, data: PreparedData, rows: pd.DataFrame) -> pd.DataFrame | None:
    """A column of class names for each baseline, by `source`. None if the run has no baselines."""
    if not (_path(run).is_file() and run.model_path.is_file()):
        return None
    try:
        with np.load(_path(run)) as file:
            baselines = Baselines(*(file[name] for name in Baselines._fields))
            own = pd.DataFrame(file["answers"], file["rows"])
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise UserError(f"{_path(run)} is damaged. Delete it to go on without it.") from error
    manifest = run.manifest()
    if manifest.fingerprint == data.source.fingerprint and rows.index.isin(own.index).all():
        labels = own.loc[rows.index].to_numpy()
    else:
        labels = np.concatenate([*map(baselines.answers, read(data, rows, _encoder(run)))])
    names = _NAMES if backbone_of(manifest.recipe.network) else (*_NAMES[:2], OWN_CLASS_MEANS)
    classes = np.array(spelled_as_data(manifest.class_names, data.class_names), object)
    return pd.DataFrame(classes[labels], rows["source"], names[: labels.shape[1]])


def _encoder(run: Run) -> Encoder:
    model = load_trained(run.model_path)
    whole = model.context if isinstance(model, ScanningClassifier) else model
    if whole is None:  # a scan alone holds no reader of the whole image
        return lambda images: np.zeros((len(images), 0))
    return traced(whole.reader)


def _path(run: Run) -> Path:
    return run.folder / "baselines.npz"
