"""What the cache holds, and pruning it. Its folder may hold other people's files too."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from os import stat_result
from pathlib import Path

from filelock import FileLock, Timeout

from pipelines.portable import release_and_remove
from pipelines.records.cache import LOCK, jobs_paused, writing_to

_KEY = "[0-9a-f]{16}"
_LAYOUT = {
    "records": (rf"records/\d+x\d+-{_KEY}", rf"{_KEY * 2}\.(?:tfrecord|index)"),
    "prepared records": (
        rf"[\w-]+-\d+x\d+-{_KEY}",
        r"images-\w+\.tfrecord-\d+-of-\d+|\w+\.shards\.json"
        r"|features\.json|dataset_info\.json|label\.labels\.txt",
    ),
    "backbone": (
        f"backbones/{_KEY}",
        r"backbone\.keras|model\.(?:safetensors|weights\.h5)"
        r"|(?:scaling|config|preprocessor_config|image_converter)\.json"
        r"|commit\.txt|README\.md|LICENSE(?:\.md|\.txt)?|NOTICE",
    ),
    "features": (f"features/{_KEY}", rf"{_KEY * 2}\.(?:rows|index)|{_KEY}\.(?:features|sha256)"),
    "image checks": ("contents", rf"{_KEY}\.(?:msgpack|json)"),
}
"""For each kind of folder, the patterns of its path and of its files' names."""
_PLACES = ("*", "backbones/*", "features/*", "records/*")
_PRUNED_WHOLE = ("prepared records", "backbone")
_PRUNED_LAST = ("backbone", "image checks")
"""They are small, and getting them back takes the network, or decoding every photo."""
_SCRATCH = r"\.partial-[0-9a-f]{8}-"
_START_OF_CHECKS = re.compile(rb'(\x80|\{\})\Z|.{2,7}[0-9a-f]{32}([\x90-\x9f]|": \[)', re.DOTALL)
"""A map from files' hashes to lists, in MessagePack or, up to release 0.4, in JSON."""


@dataclass(frozen=True)
class CacheFolder:
    path: Path
    kind: str

    def files(self) -> dict[Path, stat_result]:
        """The files that scaleproof wrote there."""
        listed, found = [], {}
        with suppress(FileNotFoundError, PermissionError):
            listed = sorted(self.path.iterdir())
        for file in listed:
            with suppress(FileNotFoundError):  # A build may be renaming it.
                if self._is_ours(file):
                    found[file] = file.stat()
        return found

    def parts(self) -> list["Part"]:
        """In a store, each pack is a part."""
        groups: dict[str, dict[Path, stat_result]] = defaultdict(dict)
        is_whole, marked = self.kind in _PRUNED_WHOLE, self.path.stat().st_mtime
        for file, facts in self.files().items():
            groups["" if is_whole else file.stem][file] = facts
        return [
            Part(self, own, max(marked * is_whole, *(facts.st_mtime for facts in own.values())))
            for own in groups.values()
        ]

    def _is_ours(self, file: Path) -> bool:
        found = re.fullmatch(f"({_SCRATCH})?(?:{_LAYOUT[self.kind][1]})", file.name)
        if not found or file.is_symlink() or not file.is_file():
            return False
        if self.kind != "image checks" or found[1]:
            return True
        with file.open("rb") as opened:  # Other programs might use these names.
            return bool(_START_OF_CHECKS.match(opened.read(64)))


@dataclass(frozen=True, eq=False)
class Part:
    """Files that are used together, and deleted together."""

    folder: CacheFolder
    files: dict[Path, stat_result]
    last_used: float

    def delete(self) -> bool:
        """If a process is writing to the folder, do nothing and return false."""
        lock = FileLock(self.folder.path / LOCK, blocking=False)
        with writing_to(self.folder.path):
            try:
                lock.acquire()
            except Timeout:
                return False
            try:
                for file in self.files:  # An index goes before its data.
                    file.unlink(missing_ok=True)
            finally:
                release_and_remove(lock)
        return True


def size_of(parts: Iterable[Part]) -> int:
    """In bytes. Records that `prepare` has linked into the store count once."""
    sizes = {facts.st_ino: facts.st_size for part in parts for facts in part.files.values()}
    return sum(sizes.values())


def cache_parts(root: Path) -> list[Part]:
    return [part for folder in cache_folders(root) for part in folder.parts()]


def prune(root: Path, limit: int) -> tuple[list[Part], list[Part]]:
    """Delete what was used least recently, down to `limit` bytes. Returns that, and the rest.

    Whatever was used since a running job began stays, even beyond the limit.
    """
    with jobs_paused() as oldest_job:
        parts = sorted(
            cache_parts(root), key=lambda x: (x.folder.kind in _PRUNED_LAST, x.last_used)
        )
        links = Counter(facts.st_ino for part in parts for facts in part.files.values())
        size, deleted, kept = size_of(parts), [], []
        for part in parts:
            if (size <= limit and limit) or part.last_used >= oldest_job or not part.delete():
                kept.append(part)
                continue
            deleted.append(part)
            for facts in part.files.values():
                links[facts.st_ino] -= 1
                size -= 0 if links[facts.st_ino] else facts.st_size
    return deleted, kept


def cache_folders(root: Path) -> list[CacheFolder]:
    """The folders that scaleproof made. Links are not followed."""
    root = root.resolve()
    found = [
        CacheFolder(path, kind)
        for path in sorted(path for pattern in _PLACES for path in root.glob(pattern))
        for kind, (pattern, _) in _LAYOUT.items()
        if re.fullmatch(pattern, path.relative_to(root).as_posix())
        and path.is_dir()
        and path.resolve() == path
    ]
    return [folder for folder in found if folder.files()]
