"""`scaleproof evaluate MODEL...`: accuracy by scale, for one model or several."""

from collections.abc import Sequence

from app.console import command, parse, print_results
from app.evaluation.settings import EvaluationSettings
from scaleproof.cluster import on_cluster
from scaleproof.tensorflow_setup import load_tensorflow


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluationSettings, argv, prog="scaleproof evaluate")
    load_tensorflow()
    from app.evaluation.evaluator import evaluate
    from app.evaluation.report.display import for_display
    from app.evaluation.report.page import REPORT

    with on_cluster(settings.cluster):
        folder, results = evaluate(settings)
    print_results(results.headlines, for_display(results), {"Report": folder / REPORT})


if __name__ == "__main__":
    main()
