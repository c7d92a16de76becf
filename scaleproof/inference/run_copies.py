"""What an export keeps of its run: the settings, and the hashes of the images that it has seen."""

import base64
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from scaleproof.errors import UserError

MANIFEST_FILE = "recipe.json"


@dataclass(frozen=True)
class RunCopy:
    path: Path
    """A folder laid out as a run's, or the model file whose metadata holds `packed`."""
    packed: str | None = field(default=None, repr=False)

    @cached_property
    def unpacked(self) -> dict[str, Any]:
        """The manifest's text under `recipe`, and `seen`."""
        try:
            return json.loads(zlib.decompress(base64.b64decode(self.packed or "")))
        except (ValueError, zlib.error) as error:
            raise UserError(f"The metadata of {self.path} is damaged. Export it again.") from error

    def has_boxes(self) -> bool:
        """Whether the run's data had boxes. An export answers even if this copy is damaged."""
        with suppress(UserError, OSError, ValueError, LookupError, TypeError, AttributeError):
            file = self.path / MANIFEST_FILE
            stored = json.loads(self.unpacked["recipe"] if self.packed else file.read_bytes())
            # Before format 5 only the protocols show it: data with boxes has scenes by default.
            has_scenes = any(name.startswith("scenes") for name in stored["protocols"])
            return stored.get("has_boxes", has_scenes)
        return False
