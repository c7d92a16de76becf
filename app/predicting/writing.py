"""`predict` once its model is loaded: classify, and write the rows as they come."""

import hashlib
import io
import logging
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

from app.predicting.formats import Csv, Format, Json
from app.predicting.journal import Settings
from app.predicting.out_file import OutFile, open_out_file
from app.predicting.settings import PredictionSettings
from scaleproof.cluster import on_cluster
from scaleproof.errors import UserError
from scaleproof.inference.batches import Result
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.exports import CARD_FILE, ONNX_FILE, SAVED_MODEL_FILE
from scaleproof.inference.files import CORNERS, classify, find_objects
from scaleproof.inference.objects import close_up_warning, require_detection
from scaleproof.inference.stream import Reading
from scaleproof.listing import files_below
from scaleproof.videos import checked_step

_log = logging.getLogger(__name__)


def write_rows(model: Classifier, model_path: Path, flags: PredictionSettings) -> None:
    failures = 0

    def fail(problem: str) -> None:
        nonlocal failures
        failures += 1
        _log.warning("%s", problem)

    if flags.objects or flags.min_probability is not None:
        require_detection(model, "--objects" if flags.objects else "--min-probability")
    form = (Json if flags.is_json else Csv)(CORNERS if flags.objects or flags.boxes else ())
    reading = Reading(fail, checked_step(flags.every, "--every"))
    stdout = sys.stdout
    with on_cluster(flags.cluster):
        if flags.out:
            with open_out_file(flags.out, form, _settings(model_path, flags)) as out:
                for result in _results(model, flags, reading, out):
                    out.write(result)
        else:
            # On a terminal the rows themselves show the progress, and a bar would overwrite them.
            reading = replace(reading, progress=not stdout.isatty())
            _print(_results(model, flags, reading), form, stdout)
    if failures:
        what = "photos or boxes" if flags.boxes else "paths"
        raise UserError(f"Could not classify {failures:,} of the {what}, named above.")


def _results(
    model: Classifier, flags: PredictionSettings, reading: Reading, out: OutFile | None = None
) -> Iterator[Result]:
    if flags.boxes:
        return _box_results(model, flags.boxes, flags, reading, out)
    reading = replace(reading, pending=partial(out.pending, reading.fail)) if out else reading
    if flags.objects:
        return find_objects(model, flags.paths, reading, flags.min_probability)
    if warning := close_up_warning(model):
        _log.warning("%s", warning)
    return classify(model, flags.paths, flags.top_k, reading, flags.min_probability)


def _box_results(
    model: Classifier, table: Path, flags: PredictionSettings, reading: Reading, out: OutFile | None
) -> Iterator[Result]:
    """The journal knows a box by its position in the table."""
    from pipelines.sources.boxes.given import photo_files, tabled_boxes
    from scaleproof.inference.given_boxes import classify_boxes

    boxes = tabled_boxes(table, flags.path_column)
    files = photo_files(boxes, table, flags.image_root)
    left = [at for at in range(len(boxes)) if not (out and out.is_done(str(at)))]
    photos: dict[int, int] = {}
    boxes = [
        boxes[at]._replace(photo=photos.setdefault(boxes[at].photo, len(photos))) for at in left
    ]
    answers = classify_boxes(model, [files[at] for at in photos], boxes, flags.top_k, reading)
    return (replace(result, file=str(left[result.position])) for result in answers)


def _print(results: Iterator[Result], form: Format, stdout: TextIO) -> None:
    if isinstance(stdout, io.TextIOWrapper):  # A file's name need not be valid UTF-8.
        stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    stdout.write(form.opening)
    separator = ""
    try:
        for result in results:
            if result.value:
                stdout.write(separator + form.text(result.path or "", result.value))
                separator = form.separator
    except UserError:  # The rows so far stay valid.
        stdout.write(form.closing)
        raise
    stdout.write(form.closing)


def _settings(model_path: Path, flags: PredictionSettings) -> Settings:
    names = ("objects", "top_k", "min_probability", "every", "image_root", "path_column")
    values = {f"--{name.replace('_', '-')}": getattr(flags, name) for name in names}
    values["format"] = "JSON" if flags.is_json else "CSV"
    words = {"True": "on", "False": "off", "None": "none"}
    settings = {name: (x, words.get(str(x), str(x))) for name, x in values.items()}
    for name, path in (("model", model_path), ("--boxes", flags.boxes)):
        settings[name] = (_digest(path), str(path)) if path and path.exists() else (None, "none")
    return settings


def _digest(path: Path) -> str:
    """Of a file, or of those files in an export's version that decide its answers."""
    digest, files = hashlib.sha256(), [path]
    if path.is_dir():
        deciding = (CARD_FILE, ONNX_FILE, SAVED_MODEL_FILE, "variables/")
        files = [path / name for name in files_below(path) if name.startswith(deciding)]
    for file in files:
        with file.open("rb") as opened:
            hashlib.file_digest(opened, lambda: digest)
    return digest.hexdigest()
