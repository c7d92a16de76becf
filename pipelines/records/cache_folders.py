"""What the cache holds, and clearing it. Its folder may hold other people's files too."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pipelines.portable import release_and_remove
from pipelines.records.cache import LOCK, writing_to

_KEY = "[0-9a-f]{16}"
_LAYOUT = {
    "records": (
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
    "features": (f"features/{_KEY}", rf"{_KEY}\.(?:features|sha256)"),
    "image checks": ("contents", rf"{_KEY}\.(?:msgpack|json)"),
}
"""For each kind of folder, the patterns of its path and of its files' names."""
_SCRATCH = r"\.partial-[0-9a-f]{8}-"
_START_OF_CHECKS = re.compile(rb'(\x80|\{\})\Z|.{2,7}[0-9a-f]{32}([\x90-\x9f]|": \[)', re.DOTALL)
"""A map from files' hashes to lists, in MessagePack or, up to release 0.4, in JSON."""


@dataclass(frozen=True)
class CacheFolder:
    path: Path
    kind: str

    def files(self) -> dict[Path, int]:
        """The files that scaleproof wrote there, with their sizes in bytes."""
        listed, sizes = [], {}
        with suppress(FileNotFoundError, PermissionError):
            listed = sorted(self.path.iterdir())
        for file in listed:
            with suppress(FileNotFoundError):  # A build may be renaming it.
                if self._is_ours(file):
                    sizes[file] = file.stat().st_size
        return sizes

    def clear(self) -> bool:
        """Delete those files. If a process is writing there, do nothing and return false."""
        lock = FileLock(self.path / LOCK, blocking=False)
        # Another process may have deleted the folder meanwhile.
        with writing_to(self.path), suppress(FileNotFoundError, FileExistsError):
            try:
                held = lock.acquire()
            except Timeout:
                return False
            with held:
                for file in self.files():
                    file.unlink(missing_ok=True)
                release_and_remove(lock)
        return True

    def _is_ours(self, file: Path) -> bool:
        found = re.fullmatch(f"({_SCRATCH})?(?:{_LAYOUT[self.kind][1]})", file.name)
        if not found or file.is_symlink() or not file.is_file():
            return False
        if self.kind != "image checks" or found[1]:
            return True
        with file.open(
            "rb"
        ) as opened:  # Other programs might use these names, so check the content.
            return bool(_START_OF_CHECKS.match(opened.read(64)))


def cache_folders(root: Path) -> list[CacheFolder]:
    """The folders that scaleproof made. Links are not followed."""
    root = root.resolve()
    found = [
        CacheFolder(path, kind)
        for path in sorted([*root.glob("*"), *root.glob("backbones/*"), *root.glob("features/*")])
        for kind, (pattern, _) in _LAYOUT.items()
        if re.fullmatch(pattern, path.relative_to(root).as_posix())
        and path.is_dir()
        and path.resolve() == path
    ]
    return [folder for folder in found if folder.files()]
