"""`scaleproof COMMAND`. Only the chosen command is imported."""

import argparse
import sys
from collections.abc import Sequence

from scaleproof import __version__
from scaleproof.packages import imported

COMMANDS = {
    "prepare": "build the TFRecords for a data set",
    "train": "train a model, measure it by scale and export it",
    "evaluate": "measure runs or other models by scale",
    "analyze": "show what a run's stacks, columns or scout learned",
    "tune": "search for a recipe's best pyramid, columns or scout",
    "export": "write a run's model as a SavedModel, ONNX or LiteRT",
    "predict": "classify image files",
    "serve": "serve exported models over HTTP",
    "cache": "show the cache's folders and sizes, or clear it",
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="scaleproof",
        description="Image classifiers that keep working when objects change size.",
        epilog="`scaleproof COMMAND --help` lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    chosen = parser.parse_args(arguments[:1] or ["--help"]).command
    imported(f"app.{chosen}").main(arguments[1:])


if __name__ == "__main__":
    main()
