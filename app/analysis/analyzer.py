"""`analyze`: the studies that suit a run's network, and their page."""

from collections.abc import Iterator
from pathlib import Path

from app.analysis import (
    columns,
    feature_maps,
    gating,
    invariance,
    parts,
    probabilities,
    scanning,
    scouting,
    stacks,
)
from app.analysis.context import Context, Finding
from app.analysis.settings import AnalysisSettings
from app.analysis.trials import run_trials
from app.layers.papers.pooled_columns import PooledClassifier
from app.layers.scan.classifier import ScanningClassifier
from app.recipes.networks import Robust, Sfcnn, Sicnn
from app.reporting.page import write_page
from pipelines.records.record_set import reading_records


@reading_records()
def analyze(settings: AnalysisSettings) -> tuple[Path, list[Finding]]:
    """Write `RUN/analysis/`. Returns its page too."""
    context = Context(settings)
    context.folder.mkdir(exist_ok=True)
    findings = list(_findings(context))
    page = context.folder / "report.html"
    write_page(page, "analysis.html", "app.analysis", context=context, findings=findings)
    return page, findings


def _findings(context: Context) -> Iterator[Finding]:
    if isinstance(model := context.own.model, ScanningClassifier):
        # The other studies crop the photo's centre, which would cut a small object off.
        yield scanning.windows(context, model)
        yield scanning.ablation(context)
        return
    network = context.own.manifest.recipe.network
    if isinstance(network, Robust):
        trials = run_trials(context, parts.classifiers(context))
        if len(context.scenes):
            yield scouting.in_real_scenes(context)
        yield scouting.windows(context)
        yield scouting.estimates(context, trials)
        yield parts.study(context, trials)
    if isinstance(model, PooledClassifier):
        yield gating.study(context, model)
    if isinstance(network, Sfcnn):
        for study in (stacks.filters, stacks.maps, stacks.activity, stacks.ablation):
            yield study(context)
    if invariance.applies_to(network, context.data.shape):
        yield invariance.study(context)
        yield feature_maps.study(context)
    if isinstance(network, Sicnn) and network.has_tied_columns:
        yield from columns.studies(context, network)
    yield probabilities.study(context)
