"""An export's model, copied without `assets.extra`. Its metadata says what that folder would."""

import base64
import json
import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from app.runs import Manifest, Run
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier, Forward
from scaleproof.inference.exports import CARD_KEY, RUN_KEY, parse_card


def packed(run: Run) -> str:
    """The run's settings and the hashes of its images, as the text under `RUN_KEY`."""
    record = json.dumps({"recipe": run.manifest().to_json(), "seen": run.seen()})
    return base64.b64encode(zlib.compress(record.encode())).decode()


class PackedRun(Run):
    """A run as `packed` wrote it into a model file."""

    def __init__(self, file: Path, text: str) -> None:
        super().__init__(file)
        self._text = text

    def exists(self) -> bool:
        return True

    def manifest(self) -> Manifest:
        return Manifest.from_json(self._record["recipe"], self.folder)

    def seen(self) -> dict[str, str]:
        return dict(self._record["seen"])

    @cached_property
    def _record(self) -> dict[str, Any]:
        try:
            return json.loads(zlib.decompress(base64.b64decode(self._text)))
        except (ValueError, zlib.error) as error:
            raise UserError(
                f"The metadata of {self.folder} is damaged. Export it again."
            ) from error


def copied_classifier(
    name: str, file: Path, metadata: Mapping[str, str], forward: Forward
) -> Classifier:
    """Releases up to 0.7 wrote a card into ONNX files, but no run."""
    card = parse_card(metadata[CARD_KEY], file)
    run = PackedRun(file, metadata[RUN_KEY]) if RUN_KEY in metadata else None
    return Classifier(
        *(name, forward, card.class_names, card.input_shape, card.fit),
        run=run,
        lost_run=None if run else card.run_id,
        **card.abilities(),
    )
