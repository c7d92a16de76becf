"""`scaleproof predict`: classify images and videos, their objects, or given boxes."""

from collections.abc import Sequence

from app.console import command, parse
from app.predicting.settings import PredictionSettings
from scaleproof.inference.exports import find_version, is_onnx_file


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(PredictionSettings, argv, prog="scaleproof predict")
    is_onnx = is_onnx_file(flags.model)
    path = flags.model if is_onnx else find_version(flags.model)
    from app.predicting.writing import write_rows
    from scaleproof.inference.onnx_files import load_onnx
    from scaleproof.inference.predictor import open_version

    model = load_onnx(path) if is_onnx else open_version(path)
    write_rows(model, path, flags)


if __name__ == "__main__":
    main()
