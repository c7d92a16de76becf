"""`scaleproof analyze RUN`: what a run's stacks, columns or scout learned."""

from collections.abc import Sequence

from app.analysis.settings import AnalysisSettings
from app.console import command, parse, print_results
from scaleproof.tensorflow_setup import load_tensorflow


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(AnalysisSettings, argv, prog="scaleproof analyze")
    load_tensorflow()
    from app.analysis.analyzer import analyze

    page, findings = analyze(settings)
    tables = {each.title: each.table for each in findings if each.table is not None}
    print_results([], tables, {"Report": page})


if __name__ == "__main__":
    main()
