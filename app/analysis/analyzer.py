"""`analyze`: the studies that suit a run's network, and their page."""

from collections.abc import Callable
from pathlib import Path

from app.analysis import columns, feature_maps, invariance, parts, probabilities, scouting, stacks
from app.analysis.context import Context, Finding
from app.analysis.settings import AnalysisSettings
from app.analysis.trials import run_trials
from app.recipes.networks import Network, Robust, Sfcnn, Sicnn
from app.reporting.page import write_page
from pipelines.records.shards import reading_records
from pipelines.settings import Shape

Study = Callable[[Context], Finding]


@reading_records()
def analyze(settings: AnalysisSettings) -> tuple[Path, list[Finding]]:
    """Write `RUN/analysis/`. Returns its page too."""
    context = Context(settings)
    context.folder.mkdir(exist_ok=True)
    network = context.own.manifest.recipe.network
    findings = _of_robust(context) if isinstance(network, Robust) else []
    findings += [study(context) for study in studies_for(network, context.data.shape)]
    page = context.folder / "report.html"
    write_page(page, "analysis.html", "app.analysis", context=context, findings=findings)
    return page, findings


def _of_robust(context: Context) -> list[Finding]:
    trials = run_trials(context, parts.classifiers(context))
    return [
        *([scouting.in_real_scenes(context)] if len(context.scenes) else []),
        scouting.windows(context),
        scouting.estimates(context, trials),
        parts.study(context, trials),
    ]


def studies_for(network: Network, shape: Shape) -> list[Study]:
    studies: list[Study] = []
    if isinstance(network, Sfcnn):
        studies += [stacks.filters, stacks.maps, stacks.activity, stacks.ablation]
    if invariance.applies_to(network, shape):
        studies += [invariance.study, feature_maps.study]
    if isinstance(network, Sicnn) and network.has_tied_columns:
        studies += [columns.favourites, columns.responses]
    return [*studies, probabilities.study]
