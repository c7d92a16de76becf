"""Splits that the user made without a `split` column: `is_test`, folds, or folders in the paths."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache

from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.columns import booleans, column_named, not_booleans, other_columns, words
from pipelines.sources.source import SPLIT_WORDS
from pipelines.sources.spellings import group_name
from scaleproof.errors import UserError
from scaleproof.wording import some

EVALUATION = "evaluation"
"""A split named eval or holdout. It is for validation beside a test split, and else for testing."""

_WORDS: dict[str, str] = {
    **SPLIT_WORDS,
    **dict.fromkeys(("dev", "validate", "publictest"), "validation"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), EVALUATION),
    **{"trainval": "train", "privatetest": "test"},
}
_NAME = re.compile(
    rf"(?:[a-z]+[-_])??({'|'.join(_WORDS)})"
    r"(?:[\W_]*(?:v?\d+|set|split|data|dataset|images?|imgs?|photos|files|jpe?g|png))*"
)
_FLAG = re.compile(
    rf"(is|in|for|usefor|usedfor)?({'|'.join(_WORDS)})(set|split|flag|image|img|data|sample)?"
)
_FOLDS = re.compile(
    r"(?:(?:k|cv|val|valid|validation|test|strat|stratified|group|crossval(?:idation)?)?k?fold"
    r"|.*(?:split|partition)|set|subset|train(?:or|val)?test)s?(?:id|idx|index|number|num|no|\d+)?"
)
_HELD_OUT = {"validation", "test"}
_MOST_FOLDS = 20
_log = logging.getLogger(__name__)


def split_called(name: str) -> str:
    """The split that a whole cell or folder name means, such as `Dev` or `train_images`."""
    match = _NAME.fullmatch(name.lower())
    return _WORDS.get("".join(words(name))) or (_WORDS[match[1]] if match else "")


def split_mentioned(name: str) -> str:
    """The split in a file's name, such as `ISIC_Training_GroundTruth`, if it has just one."""
    stems = (re.sub("(list|set|labels|images|data)$", "", word) for word in words(name))
    splits = {_WORDS[stem] for stem in stems if stem in _WORDS}
    return splits.pop() if len(splits) == 1 else ""


def resolve_evaluation(splits: Sequence[str]) -> list[str]:
    """Replace `EVALUATION` with validation or test."""
    meant = "validation" if "test" in splits and "validation" not in splits else "test"
    return [meant if split == EVALUATION else split for split in splits]


def is_split_flag(heading: str) -> bool:
    """Whether the heading is like `is_test`. A bare `train` may be a class."""
    match = _FLAG.fullmatch("".join(words(heading)))
    return bool(match and (match[1] or match[3]))


def own_splits(examples: Sequence[Example], settings: DataSettings) -> list[str]:
    """Each example's split, or an empty text. Those held out already stay as they are."""
    given = resolve_evaluation([example.split for example in examples])
    if settings.split_column == NONE:
        return given
    if settings.split_column or settings.test_fold or settings.validation_fold:
        return _from_flags(examples, settings)
    if not settings.rules.named_splits:
        return given
    columns = other_columns(examples)
    readings = {
        origin: [
            old if old in _HELD_OUT else new or old for old, new in zip(given, splits, strict=True)
        ]
        for origin, splits in _readings(columns).items()
        if (_HELD_OUT & {*splits}) - {*given}
        and not any({*pair} == _HELD_OUT for pair in zip(given, splits, strict=True))
    }
    if len({tuple(splits) for splits in readings.values()}) > 1:
        raise UserError(
            f"Columns {some(readings)} give different splits. Choose with --split-column NAME."
        )
    for origin, splits in readings.items():
        _log.info("Taking the splits from column %r.", origin)
        return splits
    if _HELD_OUT & {*given}:
        return given
    if not any(given) and (in_paths := splits_in_paths([e.source for e in examples], examples)):
        return in_paths
    _refuse_unclear(columns)
    return given


def splits_in_paths(paths: Sequence[str], examples: Sequence[Example]) -> list[str]:
    """Splits from paths like `cat/test/1.jpg`, if most paths name one and some are held out."""
    shared = os.path.commonprefix(list(paths)).rfind("/") + 1  # noqa: RUF071

    @cache
    def split_of(folder: str, label: object) -> str:
        named = (split_called(part) for part in folder.split("/") if part != label)
        return next(filter(None, named), "")

    folders = (path[shared:].rpartition("/")[0] for path in paths)
    splits = resolve_evaluation(
        [split_of(f, e.label) for f, e in zip(folders, examples, strict=True)]
    )
    if "train" in splits and _HELD_OUT & {*splits} and splits.count("") * 2 < len(splits):
        _log.info("Taking the splits from the names of the images' folders.")
        return splits
    return []


def _readings(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """The splits according to each column that plainly gives them."""
    readings = {}
    for heading, cells in columns.items():
        values = {*cells} - {""}
        named = {_WORDS.get("".join(words(v))) for v in values} if len(values) < 20 else set()
        if len(named - {None}) > 1 or (named and None not in named and _holds_folds(heading)):
            readings[heading] = _from_words(heading, cells)
    flags = _flag_columns(columns)
    if len(flags) == 1:
        [(heading, (_, marks))] = flags.items()
        if not is_split_flag(heading) or _may_mean_usable(heading, marks):
            return readings
    if flags:
        readings[" and ".join(flags)] = _from_marks(flags.values())
    return readings


def _flag_columns(columns: dict[str, list[str]]) -> dict[str, tuple[str, list[bool | None]]]:
    """For each column such as `is_test`, its split and its marks. An empty cell has none."""
    flags = {}
    for heading, cells in columns.items():
        if not (match := _FLAG.fullmatch("".join(words(heading)))):
            continue
        if is_split_flag(heading) and 0 < len(wrong := not_booleans(cells)) < len(cells) / 2:
            raise UserError(
                f"Column {heading!r} marks a split, but holds {some(sorted({*wrong}))}. Write 1 or "
                "0, or give --split-column none."
            )
        if (marks := booleans(cells)) and any(marks) and not all(marks):
            has_no = any(cell and not mark for cell, mark in zip(cells, marks, strict=True))
            known = [
                m if cell or not has_no else None for cell, m in zip(cells, marks, strict=True)
            ]
            flags[heading] = (_WORDS[match[2]], known)
    return flags


def _may_mean_usable(heading: str, marks: list[bool | None]) -> bool:
    """Whether `is_valid` is mostly true. It then may mean usable, and not fastai's validation."""
    return "valid" in words(heading) and marks.count(True) > marks.count(False)


def _from_marks(flags: Iterable[tuple[str, list[bool | None]]]) -> list[str]:
    splits, columns = zip(*flags, strict=True)
    splits = tuple(resolve_evaluation(splits))
    rest = next((split for split in ("train", "test", "validation") if split not in splits), "")
    found = []
    for marks in zip(*columns, strict=True):
        marked = {split for split, mark in zip(splits, marks, strict=True) if mark}
        unmarked = rest if False in marks else ""
        found.append(next((s for s in ("test", "validation", "train") if s in marked), unmarked))
    return found


def _from_words(heading: str, cells: list[str]) -> list[str]:
    splits = {cell: split_called(cell) for cell in {*cells}}
    if unknown := sorted(cell for cell, split in splits.items() if cell and not split):
        raise UserError(
            f"Column {heading!r} gives splits, but holds {some(unknown)}. Use train, val or test, "
            "choose the test images with --test-fold VALUE, or give --split-column none."
        )
    return resolve_evaluation([splits[cell] for cell in cells])


def _holds_folds(heading: str) -> bool:
    return bool(_FOLDS.fullmatch("".join(words(heading))))


def _refuse_unclear(columns: dict[str, list[str]]) -> None:
    flags = [
        h for h, (_, marks) in _flag_columns(columns).items() if not _may_mean_usable(h, marks)
    ]
    for heading, cells in columns.items():
        values = sorted({*cells} - {""})
        if heading in flags or (_holds_folds(heading) and 1 < len(values) <= _MOST_FOLDS):
            raise UserError(
                f"Column {heading!r} seems to split the images, but does not say which of "
                f"{some(values, 10)} to test on. Choose with --split-column {heading!r} "
                "--test-fold VALUE, and perhaps --validation-fold VALUE, or give --split-column "
                "none to have the splits drawn."
            )


def _from_flags(examples: Sequence[Example], settings: DataSettings) -> list[str]:
    heading = settings.split_column
    if heading is None:
        headings = list(other_columns(examples, _holds_folds))
        if len(headings) != 1:
            raise UserError("Name the column that holds the folds with --split-column.")
        heading = headings[0]
    cells = column_named(heading, "--split-column", examples)
    asked = {"test": settings.test_fold, "validation": settings.validation_fold}
    folds = {group_name(fold): split for split, fold in asked.items() if fold}
    names = {cell: group_name(cell) for cell in {*cells} if cell}
    if len(folds) < sum(map(bool, asked.values())):
        raise UserError("--test-fold and --validation-fold name the same fold. Give two.")
    if absent := folds.keys() - names.values():
        raise UserError(
            f"Column {heading!r} has no fold {some(absent)}. Choose from {some(sorted(names), 20)}."
        )
    if folds:
        splits = [cell and folds.get(names[cell], "train") for cell in cells]
    elif flags := _flag_columns({heading: cells}):
        splits = _from_marks(flags.values())
    else:
        splits = _from_words(heading, cells)
    return resolve_evaluation([new or old.split for new, old in zip(splits, examples, strict=True)])


def file_splits(names: Sequence[str], settings: DataSettings) -> list[str]:
    """The split of each table, from its name or else from its folders' names."""
    splits = []
    for name in names:
        *folders, file = name.split("/")
        named = [split_mentioned(file.rpartition(".")[0]), *map(split_called, folders[::-1])]
        splits.append(next(filter(None, named), ""))
    return [""] * len(names) if settings.split_column == NONE else resolve_evaluation(splits)


def is_split_column(heading: str, cells: list[str]) -> bool:
    """Whether a column is, or may be, about the splits."""
    is_named = _holds_folds(heading) or _FLAG.fullmatch("".join(words(heading)))
    return bool(is_named) or all(split_called(cell) for cell in {*cells} if cell)
