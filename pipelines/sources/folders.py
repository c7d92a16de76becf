"""A folder of class folders, with or without `train`, `val` and `test` above them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.choosing import source_from_chosen_files
from pipelines.sources.own_splits import EVALUATION, split_called, split_mentioned
from pipelines.sources.source import SPLIT_WORDS, Source
from pipelines.sources.spellings import tidy
from scaleproof.errors import UserError
from scaleproof.listing import files_below, images_in, is_image, subfolders, valid_utf8
from scaleproof.wording import counted, some

_NOTE = re.compile(
    r"\.(txt|md|rst|html|csv|tsv|json|xml|ya?ml)$|(^|/)(readme|licen[cs]e)$", re.IGNORECASE
)
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))
_LIKE_A_SPLIT = re.compile(
    rf"(?:[a-z]+[-_])?({_SPLIT_WORD.pattern}|eval|evaluation|dev|holdout|unlabell?ed|pred|predict)"
    r"(?:[\W_]*(?:v?\d+|set|data|dataset|images?|imgs?|photos|files|jpe?g|png|public|private))*"
)
_log = logging.getLogger(__name__)


def open_folder(
    root: Path, listed: Sequence[tuple[str, Example]], settings: DataSettings
) -> Source:
    """A source of these examples, each of which comes with its path from `root`."""
    paths, examples = zip(*listed, strict=True)
    return source_from_chosen_files(
        valid_utf8(root.name),
        str(root),
        examples,
        lambda row: (root / paths[row]).read_bytes(),
        settings,
    )


def data_files(root: Path) -> list[str]:
    """The files below a folder, without those of runs and exports."""
    files = list(files_below(root))
    tops = {
        "/".join(parts[:depth]) for parts in (f.split("/")[:-1] for f in files) for depth in (1, 2)
    }
    results = tuple(f"{top}/" for top in tops if top and _holds_results(root / top))
    return [file for file in files if not file.startswith(results)]


def in_class_folders(root: Path, settings: DataSettings) -> list[tuple[str, Example]]:
    """Each image's path from `root`, and its example."""
    examples: list[Example] = []
    paths: list[str] = []
    other_files: Counter[str] = Counter()
    class_folders = _class_folders(root, settings)
    inner: list[str] = []
    for folder, split in class_folders.items():
        label, above = valid_utf8(folder.name), folder.relative_to(root).as_posix()
        for below in files_below(folder):
            if is_image(below):
                examples.append(Example(valid_utf8(f"{above}/{below}"), label, split))
                paths.append(f"{above}/{below}")
                inner.append(below.partition("/")[0] if "/" in below else "")
            else:
                other_files[Path(below).suffix.lower() or "no suffix"] += 1
    if other_files:
        kinds = some(suffix for suffix, _ in other_files.most_common())
        _log.info(
            "Passing over %s of other kinds: %s.", counted(other_files.total(), "file"), kinds
        )
    if not examples:
        raise UserError(
            f"{root} has no class folders with images. Put each class's images in a folder named "
            "after it, such as cat/1.jpg or train/cat/1.jpg, or give a CSV of paths and labels."
        )
    classes = {str(example.label) for example in examples}
    if settings.rules.input_checks:
        _check_for_splits(root, classes)
    filled = {tidy(name).casefold() for name in classes}
    empty = [f for f in class_folders if tidy(valid_utf8(f.name)).casefold() not in filled]
    if empty and settings.classes is None:
        raise UserError(
            f"No images in class {some((f.relative_to(root) for f in empty), 20)} of {root}. "
            "Add some, or remove the folder."
        )
    if all(inner) and not all(map(split_called, {*inner})):
        nested = dict.fromkeys(f"{e.label}/{name}" for e, name in zip(examples, inner, strict=True))
        _log.warning(
            "Every class holds only folders, such as %s, and merges their images. If those are the "
            "classes, move them up a level. If they are patients or videos, give --group-pattern.",
            some(nested, 3),
        )
    return list(zip(paths, examples, strict=True))


def _check_for_splits(root: Path, classes: set[str]) -> None:
    """Refuse classes that look like splits, such as Kaggle's train/ and test1/."""
    words = {name: match[1] for name in classes if (match := _LIKE_A_SPLIT.fullmatch(name.lower()))}
    splits = {SPLIT_WORDS.get(word, word) for word in words.values()}
    if len(splits) > 1 and "train" in splits:
        raise UserError(
            f"{some(sorted(words))} in {root} look like splits, not classes, and hold no class "
            "folders. Sort the images into folders such as train/cat/, or give --data a CSV of "
            "paths and labels. If they are classes, rename them."
        )
    if named := [name for name in words if name.lower() in SPLIT_WORDS]:
        _log.warning("Taking %s as a class. A split would hold class folders.", some(named))


def _class_folders(root: Path, settings: DataSettings) -> dict[Path, str]:
    """Each class folder, with its split if it has one."""
    folders = _data_folders(root)
    if splits := _split_folders(folders):
        if settings.rules.named_splits and settings.split_column != NONE:
            _check_passed_over(folders, splits)
        return {below: SPLIT_WORDS[f.name.lower()] for f in splits for below in _data_folders(f)}
    return dict.fromkeys(folders, "")


def _check_passed_over(folders: list[Path], splits: list[Path]) -> None:
    """Refuse a folder that looks like a missing split, which would otherwise be drawn."""
    missing = {"validation", "test"} - {SPLIT_WORDS[folder.name.lower()] for folder in splits}
    classes = {below.name for folder in splits for below in subfolders(folder)}
    for folder in (folder for folder in folders if folder not in splits and missing):
        is_missing = split_mentioned(folder.name) in (*missing, EVALUATION)
        if is_missing and classes & {below.name for below in subfolders(folder)}:
            raise UserError(
                f"{folder} seems to be a split. Rename it to {' or '.join(sorted(missing))}, or "
                "give --split-column none to pass over it."
            )


def _data_folders(parent: Path) -> list[Path]:
    """The subfolders that may be classes or splits. Logs skipped images and folders."""
    if loose := images_in(parent):
        number = counted(len(loose), "image")
        _log.warning("Passing over %s in %s but in no class: %s.", number, parent, some(loose))
    kept = []
    for folder in subfolders(parent):
        if _holds_results(folder):
            _log.info("Passing over %s, which holds runs or exports.", folder)
        elif _holds_only_notes(folder):
            _log.warning("Passing over %s, which holds notes and no images.", folder)
        else:
            kept.append(folder)
    return kept


def _holds_results(folder: Path) -> bool:
    """Whether it holds runs or exports, which `--data .` puts beside the class folders."""
    by_default = folder.name in ("runs", "saved_models") and not images_in(folder)
    return by_default or any((folder / name).is_file() for name in ("scales.csv", "trials.csv"))


def _holds_only_notes(folder: Path) -> bool:
    """False if it is empty or has other files, such as raw photos: it may then be a class."""
    return any(files_below(folder)) and all(map(_NOTE.search, files_below(folder)))


def _split_folders(folders: list[Path]) -> list[Path]:
    """Those of the top folders that are splits. None are if they are classes."""
    named = [folder for folder in folders if folder.name.lower() in SPLIT_WORDS]
    others = [folder for folder in folders if folder not in named and _has_images(folder)]
    if not named:
        if len(misnamed := _named_like_splits(others)) > 1:
            raise _ambiguous(misnamed[0], misnamed[1:])
        return []
    # Beside bus/ and car/, a train/ that holds images itself is a class.
    if others and all(images_in(folder) or not subfolders(folder) for folder in named):
        return []
    if others and len(named) == 1:
        raise _ambiguous(named[0], others)
    if others:
        _log.warning("Passing over %s: not train, val or test.", some(f.name for f in others))
    return named


def _named_like_splits(folders: list[Path]) -> list[Path]:
    """Folders whose names differ only in the word for a split, as training_set and test_set do."""
    alike = defaultdict(list)
    for folder in folders:
        if _SPLIT_WORD.search(name := folder.name.lower()):
            alike[_SPLIT_WORD.sub("/", name)].append(folder)
    return max(alike.values(), key=len, default=[])


def _ambiguous(folder: Path, others: list[Path]) -> UserError:
    return UserError(
        f"Cannot tell whether {folder} is a split or a class, since it stands beside "
        f"{some(other.name for other in others)}. Name split folders train, val and test, "
        "and keep other images elsewhere; if it is a class, rename it."
    )


def _has_images(folder: Path) -> bool:
    return any(map(is_image, files_below(folder)))
