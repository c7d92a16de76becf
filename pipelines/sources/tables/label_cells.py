"""Labels that are not one plain name: lists, one-hot columns, and tags in one cell."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.columns import booleans, not_booleans, plain
from pipelines.sources.own_splits import is_split_flag
from pipelines.sources.spellings import tidy
from pipelines.sources.tables.rows import Row, Table
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

ROBOFLOW_CLASSES = "_classes.csv"
"""Roboflow's table, with a `filename` column and one for each class."""

_ONE_LABEL = "scaleproof learns one label for each photo"
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_log = logging.getLogger(__name__)


def from_one_hot(table: Table, rows: list[Row], settings: DataSettings) -> tuple[Table, list[Row]]:
    """With a label column in place of columns of 0 and 1 for each class, if there are such."""
    header, is_roboflow = table.header.cells, table.file.name == ROBOFLOW_CLASSES
    hot = {
        at: marks
        for at, heading in enumerate(header)
        if heading and at not in table.columns.values() and not is_split_flag(heading)
        if any(row.cells[at] for row in rows)
        if (marks := booleans([row.cells[at] for row in rows]))
    }
    if {"train", "test"} <= {plain(header[at]) for at in hot} and not is_roboflow:
        splits = ("train", "test", "val", "valid", "validation")
        hot = {at: marks for at, marks in hot.items() if plain(header[at]) not in splits}
    for at in (at for at in range(len(header)) if is_roboflow and at != table.columns["path"]):
        if wrong := next((row for row in rows if not_booleans([row.cells[at]])), None):
            raise UserError(f"{table.where(wrong)} has {wrong.cells[at]!r}. Write 1 or 0.")
    if len(hot) < 2 - is_roboflow:
        return table, rows
    names = {at: header[at] for at in hot}
    if all(re.match("(label|class|category|target)_.", name) for name in names.values()):
        names = {at: name.partition("_")[2] for at, name in names.items()}  # pandas.get_dummies
    labelled = []
    for number, row in enumerate(rows):
        labels = [name for at, name in names.items() if hot[at][number]]
        labels = [label for label in labels if not (is_roboflow and label == "Unlabeled")]
        labels = [label for label in labels if _is_chosen(label, settings)] or labels[:1]
        if len(labels) > 1 or not (labels or is_roboflow):
            found = f"several labels, {some(labels)}" if labels else "no label"
            raise UserError(
                f"{table.where(row)} has {found}, and {_ONE_LABEL}. Mark one of "
                f"{some(names.values())} in each row, or choose a column with --label-column."
            )
        if labels:
            labelled.append(row._replace(cells=[*row.cells, *labels]))
    if count := len(rows) - len(labelled):
        _log.warning("Passing over %s without a class in %s.", counted(count, "photo"), table.file)
    headings = ["" if at in hot else heading for at, heading in enumerate(header)]
    wider = table.header._replace(cells=[*headings, "label"])
    return replace(table, header=wider, columns=table.columns | {"label": len(header)}), labelled


def single_label(cell: str, where: str) -> str:
    """The cell's text, or the only item of the list that it holds."""
    labels = _listed(cell)
    if labels is None:
        raise UserError(
            f"{where} has an annotation in place of a class: {cell[:80]}. Choose a column of "
            "class names with --label-column."
        )
    if len(labels) != 1:
        found = f"several labels, {some(labels)}" if labels else "no label"
        raise UserError(f"{where} has {found}, and {_ONE_LABEL}. Give it one, or remove the row.")
    return " ".join(labels[0].split())


def refuse_several_labels(
    examples: Sequence[Example], photos: Sequence[Hashable], heading: str, settings: DataSettings
) -> None:
    """Stop at labels that are lists of tags, and at a photo whose rows have different labels."""
    if not (settings.rules.single_labels and settings.multi_label_check):
        return
    labels = {str(example.label) for example in examples}
    chosen = {label: tidy(label).casefold() for label in labels if _is_chosen(label, settings)}
    if tagged := _tag_lists(set(chosen.values()), plain(heading) == "tag"):
        found = some(sorted(label for label in chosen if chosen[label] in tagged))
        raise UserError(
            f"Some photos have several labels, such as {found}, and {_ONE_LABEL}. Give each one "
            "label, or keep the single ones with --classes. If each text is one class, give "
            "--no-multi-label-check."
        )
    first: dict[Hashable, str] = {}
    for example, photo in zip(examples, photos, strict=True):
        label = str(example.label)
        if label in chosen and chosen[first.setdefault(photo, label)] != chosen[label]:
            raise UserError(
                f"{example.source!r} has several labels, {some([first[photo], label])}, in "
                f"different rows, and {_ONE_LABEL}. Keep one row for each photo."
            )


def _is_chosen(label: str, settings: DataSettings) -> bool:
    if not settings.classes or settings.class_names:
        return True
    return tidy(label).casefold() in (tidy(name).casefold() for name in settings.classes)


def _listed(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy print it. `None` for any other structure."""
    if cell[0] + cell[-1] not in ("[]", "{}", "()"):
        return [cell]
    with suppress(ValueError, RecursionError):
        match json.loads(cell):
            case [{"taxonomy": [*paths]}]:  # Label Studio gives each choice with its ancestors.
                return [" / ".join(path) for path in paths]
            case {"choices": [*items]} | [*items] if all(isinstance(i, str | int) for i in items):
                return [str(item) for item in dict.fromkeys(items)]
            case _:
                return None
    inner = cell[1:-1]
    if not _QUOTED.sub("", inner).strip(", "):
        return [single or double for single, double in _QUOTED.findall(inner)]
    if cell[0] == "[" and ("," in inner or re.fullmatch(r"[\d ]+", inner)):
        return [item.strip() for item in inner.split("," if "," in inner else None)]
    return None if re.match(r"\[?\{['\"]", cell) else [cell]


def _tag_lists(labels: set[str], are_tags: bool) -> Collection[str]:
    """The labels that join several tags, if most of those with one separator do.

    `daisy roses` does beside `daisy` and `roses`. `red fox` beside `fox` does not, nor does
    `baseball bat` beside `baseball`, `bat` and many other names of two words.
    """
    for separator in "|;,+&/ ":
        split = {label: [*filter(None, map(str.strip, label.split(separator)))] for label in labels}
        several = {label: parts for label, parts in split.items() if len({*parts}) > 1}
        tags = set(labels)
        if separator in "|;," or (are_tags and separator == " "):
            # The levels of a taxonomy, as in animal|cat, keep their places. Tags do not.
            places = defaultdict(set)
            for parts in several.values():
                for place, part in enumerate(parts):
                    places[part].add(place)
            tags |= {part for part in places if len(places[part]) > 1}
        enough = any if separator in "|;" else all
        joined = {label for label, parts in several.items() if enough(p in tags for p in parts)}
        # Tags that never come alone still recur: `clear primary` and `clear primary water`.
        sets = {frozenset(parts) for parts in split.values()}
        if are_tags or len(sets) > len(frozenset().union(*sets)):
            joined |= {
                label
                for label, parts in several.items()
                if len(parts) > 2 and any(frozenset(parts) - {part} in sets for part in parts)
            }
        if joined and (are_tags or 2 * len(joined) >= len(several)):
            return joined
    return ()
