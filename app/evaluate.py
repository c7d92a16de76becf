"""`scaleproof evaluate MODEL...`: accuracy by scale, for one model or several."""

from collections.abc import Sequence

from app.console import command, load_tensorflow, parse, print_headlines, print_paths, print_table
from app.evaluation.settings import EvaluationSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluationSettings, argv, prog="scaleproof evaluate")
    load_tensorflow()
    from app.evaluation.evaluator import evaluate
    from app.evaluation.report.display import for_display
    from app.evaluation.report.page import REPORT

    folder, results = evaluate(settings)
    print_headlines(results.headlines)
    for title, table in for_display(results).items():
        print_table(table, title)
    print_paths({"Report": folder / REPORT})


if __name__ == "__main__":
    main()
