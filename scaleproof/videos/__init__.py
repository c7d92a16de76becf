"""Videos as a series of images. Only `frames` and `pictures` import PyAV."""

import math
import os
import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from scaleproof.errors import UserError
from scaleproof.images.errors import UnreadableImageError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf"}
)
"""In lower case. They say which files are videos; content decides the format."""
SHORTEST_STEP = 0.001
"""In seconds. Many containers store times no more finely."""
DAMAGED_FRAME = "the video is damaged there"

_FRAME_PATH = re.compile(r"(.+)(#t=[0-9]{1,9}(?:\.[0-9]+)?)", re.DOTALL)


def is_video(path: str) -> bool:
    suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122
    if suffix in (".ts", ".mts"):  # TypeScript has these suffixes too, and no zero bytes.
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            return b"\0" in file.read(1024)
    return suffix in VIDEO_SUFFIXES


def checked_step(seconds: float, name: str) -> float:
    if not SHORTEST_STEP <= seconds < math.inf:
        raise UserError(f"{name} must be at least {SHORTEST_STEP} seconds, not {seconds:g}.")
    return seconds


def video_reader() -> ModuleType:
    """`scaleproof.videos.frames`. Importing PyAV takes a fifth of a second, so videos alone do."""
    if not find_spec("av"):
        raise UnreadableImageError("videos need PyAV; install it with `pip install av`")
    return import_module("scaleproof.videos.frames")


def duration(path: str) -> float:
    """In seconds, as the file states it, or 0."""
    with suppress(UnreadableImageError):
        return video_reader().stated_duration(path)
    return 0


def frame_path(video: str, seconds: float) -> str:
    """`clip.mp4#t=12`, a media fragment, at which a browser opens the video."""
    return f"{video}#t={f'{seconds:.6f}'.rstrip('0').rstrip('.')}"


def without_time(path: str) -> tuple[str, str]:
    """The file, and the `#t=12` that follows it in a `frame_path` or else ""."""
    match = _FRAME_PATH.fullmatch(path)
    return (match[1], match[2]) if match and is_video(match[1]) else (path, "")
