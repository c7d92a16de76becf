"""What earlier runs lack. Those of format 1 (releases up to 0.4) knew no near duplicates.

`migrations.py` updates a stored run's settings, and `pipelines/rules.py` says how its data is read.
"""

from contextlib import suppress
from dataclasses import replace

from app.runs.run import Manifest, Run
from pipelines.settings import DataSettings
from scaleproof.errors import UserError


def bars_near_copies(data: DataSettings) -> bool:
    """Whether near copies of seen images are left out of scores: unless the user opted out."""
    return data.near_duplicates or not data.rules.near_duplicates


def keeps_earlier_rules(run: Manifest, location: str | None, image_root: str | None = None) -> bool:
    """Whether an earlier release made the run, and this is its data, wherever that lies now."""
    from pipelines.sources import open_source  # too slow for `--help`

    if run.data.reading_version < DataSettings.reading_version and not run.published:
        with suppress(UserError):
            return open_source(run.data.at(location, image_root)).fingerprint == run.fingerprint
    return False


def by_current_rules(data: DataSettings) -> DataSettings:
    """A run's settings for other data than its own."""
    version = DataSettings.reading_version
    return replace(data, reading_version=version, near_duplicates=bars_near_copies(data))


def may_split_near_copies(run: Run) -> bool:
    """Before format 5, flipped copies were not found."""
    data = run.manifest().data
    return bars_near_copies(data) and not data.rules.flipped_copies


def has_mirror_check(run: Run) -> bool:
    """Before format 5, a run mirrored digits and signs, unless that merged two classes."""
    return run.manifest().data.reading_version >= 5


def seen_with_signatures(run: Run) -> dict[str, str]:
    """`Run.seen`, with any missing signatures computed from the run's data if it is still there."""
    from pipelines.sources import open_source  # too slow for `--help`

    seen, manifest = run.seen(), run.manifest()
    if not (manifest.data.rules.near_duplicates or manifest.published or any(seen.values())):
        with suppress(UserError):
            if (source := open_source(manifest.data)).has_signatures:
                texts = zip(source.examples["digest"], source.clusters.hex_hashes, strict=True)
                seen |= {digest: text for digest, text in texts if digest in seen}
    return seen
