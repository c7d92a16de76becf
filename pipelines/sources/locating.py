"""Finding the files that a table or an annotation names, and never another of the same name."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.source import SPLIT_WORDS
from scaleproof.errors import UserError
from scaleproof.listing import files_below, is_image
from scaleproof.wording import some

Matches = list[tuple[str, str]]
"""The files that a name may mean, each as the folder that the name starts from and its path."""

_FROM_ELSEWHERE = re.compile(r"/|[A-Za-z]:/|\w+://|\.\./\.\./")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio adds it to each name.
_log = logging.getLogger(__name__)


class NoFilesError(UserError):
    """No file that a table names can be found."""


def image_root(default: Path, settings: DataSettings) -> Path:
    if settings.image_root is None:
        return default
    given = os.path.expanduser(settings.image_root)  # noqa: PTH111
    for folder in (Path(given).absolute(), default / given):
        if folder.is_dir():
            return folder
    raise UserError(f"--image-root {given} is not a folder. Give the one that holds the images.")


def locate(listing: Path, root: Path, examples: Sequence[Example]) -> list[Path]:
    """Each example's file. If no path leads from `root` to one, the folders below are searched."""
    files = [_at_path(root, example.source) for example in examples]
    if not files or any(map(os.path.isfile, files)):
        return files
    matches = _search(root, {example.source for example in examples})
    if not matches:
        raise NoFilesError(
            f"None of the files in {listing} exist; the first would be {files[0]}. Give the "
            "folder that holds them with --image-root."
        )
    chosen = _choose(listing, examples, matches)
    _log.info("Found the images in %s.", some(sorted({root / c[0][0] for c in chosen if c}), 3))
    return [
        root / found[0][1] if found else file for found, file in zip(chosen, files, strict=True)
    ]


def _at_path(folder: Path, name: str) -> Path:
    """The file's path, with its accents in the Unicode form that exists on disk."""
    if name.isascii():
        return folder / name
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    return next((folder / s for s in spellings if os.path.exists(folder / s)), folder / name)  # noqa: PTH110


def split_named_in(name: str) -> str:
    """The split that `train_images` or `instances_val2017` names, if it names just one."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else ""


def _search(root: Path, names: set[str]) -> dict[str, Matches]:
    """Match names to the ends of paths, dropping as few of the names' own folders as possible."""
    files = [file for file in files_below(root) if is_image(file)]
    paths = {name: _as_path(name) for name in names}
    for spelled in (paths, {name: _UPLOAD_PREFIX.sub("", path) for name, path in paths.items()}):
        parts = {name: path.split("/") for name, path in spelled.items()}
        for dropped in range(max(map(len, parts.values()))):
            ends = {name: "/".join(p[min(dropped, len(p) - 1) :]) for name, p in parts.items()}
            if len(set(ends.values())) < len(set(paths.values())):
                break  # Names such as cat/1.jpg and dog/1.jpg would become one.
            found = _ending_in(files, set(ends.values()))
            matches = {
                name: [
                    m for m in found[end] if _may_replace(m[0], name, parts[name][:-1][:dropped])
                ]
                for name, end in ends.items()
            }
            if any(matches.values()):
                return matches
    return {}


def _as_path(name: str) -> str:
    if _FROM_ELSEWHERE.match(name):  # Perhaps an address, such as /data/local-files/?d=a%20b.png
        name = unquote(name.replace("?d=", "").partition("?")[0])
    return unicodedata.normalize("NFC", name).removeprefix("./")


def _ending_in(files: list[str], ends: set[str]) -> dict[str, Matches]:
    found = defaultdict(list)
    for file in files:
        parts = unicodedata.normalize("NFC", file).split("/")
        for start in range(len(parts)):
            end = "/".join(parts[start:])
            for spelling in {end, end.rpartition(".")[0]} & ends:
                found[spelling].append(("/".join(parts[:start]), file))
    return found


def _may_replace(folder: str, name: str, dropped: list[str]) -> bool:
    """Another machine's folders may have any name here, but `a/1.jpg` never means `b/1.jpg`."""
    if not (folder and dropped) or "/".join([*dropped, ""]).startswith(f"{folder}/"):
        return True
    splits = {split_named_in(folder), split_named_in("/".join(dropped))} - {""}
    return bool(_FROM_ELSEWHERE.match(name)) and len(splits) < 2


def _choose(
    listing: Path, examples: Sequence[Example], matches: dict[str, Matches]
) -> list[Matches]:
    """At most one match for each example, chosen by the folders' names and contents."""
    held = Counter(folder for found in matches.values() for folder in {f for f, _ in found})
    split = split_named_in(listing.stem)
    folders = {folder for folder in held if split and split_named_in(folder) == split} or {*held}
    if held[""] * 2 > len(matches):
        folders = {""}
    chosen = [[m for m in matches[example.source] if m[0] in folders] for example in examples]
    if any(len(found) > 1 for found in chosen):
        complete = [folder for folder in folders if held[folder] * 2 > len(matches)]
        is_listed_once = len({(e.source, e.split) for e in examples}) == len(matches)
        if is_listed_once and [held[folder] for folder in complete] == [len(matches)]:
            chosen = [[m for m in found if m[0] in complete] for found in chosen]
        else:
            chosen = [_in_own_folder(*pair) for pair in zip(examples, chosen, strict=True)]
    for example, found in zip(examples, chosen, strict=True):
        if len(found) > 1:
            raise UserError(
                f"{example.source!r} in {listing} could be any of {some(f for _, f in found)}. "
                "Give the right folder with --image-root, or write out the files' paths."
            )
    return chosen


def _in_own_folder(example: Example, found: Matches) -> Matches:
    """The matches in a folder named after the example's class, and after its split."""
    found = [m for m in found if example.label in m[0].split("/")] or found
    return [m for m in found if example.split and split_named_in(m[0]) == example.split] or found
