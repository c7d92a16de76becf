"""The stage of a run that finds doubtful labels, and teaches its model the label `unknown`."""

import logging
from pathlib import Path

from app.evaluation.scoring.classes import spelled_as_data
from app.layers.scan.classifier import ScanningClassifier
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.recipes.networks import backbone_of
from app.reporting.tables import write_csv
from app.runs import Run
from app.training.unknown.embeddings import BackboneEmbeddings
from app.training.unknown.label_issues import label_issues
from app.training.unknown.prototypes import Samples
from app.training.unknown.threshold import Inherited, with_bank
from pipelines.records.prepared import PreparedData
from pipelines.views.protocols import CONTROL
from scaleproof.wording import counted

_log = logging.getLogger(__name__)


def unknown_stage(
    model: ImageClassifier, data: PreparedData, run: Run, first: Path | None
) -> ImageClassifier:
    """Write the run's doubtful labels, and give the model a bank if the recipe has a known rate.

    `model` is the trained model of the whole image, and `first` the one that the run starts from.
    Labels are checked only on a backbone, and not if they depend on what a scan finds.
    """
    manifest, backbone = run.manifest(), None
    if backbone_of(manifest.recipe.network) and "scan_backbone" not in manifest.pretrained_parts:
        backbone = BackboneEmbeddings.of(model, manifest, data)
        issues = label_issues(
            backbone.rows, backbone.vectors, data.class_names, backbone.histograms
        )
        write_csv(issues.round({"score": 6}), run.label_issues_path)
        if len(issues):
            _log.info("%s lists %s.", run.label_issues_path, counted(len(issues), "doubtful label"))
    if (rate := manifest.recipe.known_rate) < 1:
        scored = data.protocols(manifest.protocols)
        protocols = [name for name in scored if name != CONTROL]
        model = with_bank(model, data, rate, protocols, backbone, _inherited(first, data, run))
    return model


def _inherited(first: Path | None, data: PreparedData, run: Run) -> Inherited | None:
    """The earlier run's prototypes, if it saw images that this data lacks."""
    start = run.manifest().start_from
    if not (first and start and run.seen().keys() - set(data.source.examples["digest"])):
        return None
    earlier = load_trained(first)
    whole = earlier.context if isinstance(earlier, ScanningClassifier) else earlier
    if not (whole and whole.bank):
        return None
    known = spelled_as_data(start.class_names, data.class_names)
    samples = Samples.of_bank(whole.bank, known, data.class_names)
    return Inherited(samples, whole.bank.threshold) if len(samples.labels) else None
