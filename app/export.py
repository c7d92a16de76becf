"""`scaleproof export`: write a run's model as the next version."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.console import command, parse
from app.runs import Run
from scaleproof.errors import UserError
from scaleproof.inference.exports import Format
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Export a run's model, check it against the Keras model, and print the version's folder."""

    run: Annotated[Positional[Path], arg(metavar="RUN")]
    """A folder that `train` or `tune` wrote."""
    name: str | None = None
    """Export as the next version of this model. The default is a new model named as the run."""
    export_to: Path = Path("saved_models")
    """Folder of exported models."""
    allow_changed_classes: FlagCreatePairsOff[bool] = False
    """Export under --name although its last version has other classes."""
    format: Format = "saved_model"
    """Every version is a SavedModel. `onnx` adds model.onnx to it, and `litert` model.tflite."""
    quantize: Literal["int8"] | None = None
    """With --format onnx: a quarter of the size, and about twice as fast. It is refused if it loses
    over a point of accuracy on the run's validation images."""
    data: Annotated[str | None, arg(metavar="PATH")] = None
    """For --quantize: where the run's data is now, if it has moved."""
    image_root: Annotated[str | None, arg(metavar="FOLDER")] = None
    """For --quantize: where a table's images are now, if the run was given their folder."""
    second_look: FlagCreatePairsOff[bool] = False
    """Let a `plain` or `jitter` model look twice, with no retraining. It is about half as fast."""

    def __post_init__(self) -> None:
        if self.quantize and self.format != "onnx":
            raise UserError("--quantize writes an ONNX file. Add --format onnx.")
        if (self.data or self.image_root) and not self.quantize:
            flag = "--data" if self.data else "--image-root"
            raise UserError(f"{flag} is read only to check --quantize. Leave it out.")


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof export")
    run = Run.open(flags.run)
    load_tensorflow()
    from app.exporting.exporter import export_run

    others = ("run", "quantize", "data", "image_root")
    options = {name: value for name, value in vars(flags).items() if name not in others}
    if flags.quantize:
        from app.quantization_check import QuantizationCheck

        options["check_int8"] = QuantizationCheck(run, flags.data, flags.image_root)
    print(export_run(run, **options))


if __name__ == "__main__":
    main()
