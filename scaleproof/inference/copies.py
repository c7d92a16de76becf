"""An export's model, copied without `assets.extra`. Its metadata says what that folder would."""

import base64
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from scaleproof.inference.classifier import Classifier, Forward
from scaleproof.inference.exports import CARD_KEY, RUN_KEY, parse_card
from scaleproof.inference.run_copies import RunCopy

if TYPE_CHECKING:
    from app.runs import Run


def packed(run: "Run") -> str:
    """The run's settings and the hashes of its images, as the text under `RUN_KEY`."""
    record = json.dumps({"recipe": run.manifest().to_json(), "seen": run.seen()})
    return base64.b64encode(zlib.compress(record.encode())).decode()


def copied_classifier(
    name: str, file: Path, metadata: Mapping[str, str], forward: Forward
) -> Classifier:
    """Releases up to 0.7 wrote a card into ONNX files, but no run."""
    card = parse_card(metadata[CARD_KEY], file)
    copy = RunCopy(file, metadata[RUN_KEY]) if RUN_KEY in metadata else None
    return Classifier(
        *(name, forward, card.class_names, card.input_shape, card.fit),
        run_copy=copy,
        lost_run=None if copy else card.run_id,
        **card.abilities(),
    )
