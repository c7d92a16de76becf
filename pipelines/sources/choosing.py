"""The flags that every kind of source shares: which classes to keep, and what the groups are."""

import difflib
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from pipelines.examples import Example
from pipelines.settings import DataSettings
from pipelines.sources.groups import named_groups
from pipelines.sources.labels import number_classes, warn_of_lookalikes
from pipelines.sources.own_splits import own_splits
from pipelines.sources.photos import source_from_files
from pipelines.sources.source import Source
from pipelines.sources.spellings import class_spellings, group_name, tidy
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

_log = logging.getLogger(__name__)


def source_from_chosen_files(
    title: str,
    location: str,
    listed: Sequence[Example],
    read: Callable[[int], bytes],
    settings: DataSettings,
) -> Source:
    """As `source_from_files`, which never sees the files of the classes that are left out."""
    names, labels = choose_classes([example.label for example in listed], settings)
    rows = np.flatnonzero(labels >= 0).tolist()
    examples = grouped([listed[row]._replace(label=names[labels[row]]) for row in rows], settings)
    named = replace(settings, class_names=names)
    return source_from_files(title, location, examples, lambda at: read(rows[at]), named)


def choose_classes(
    labels: Sequence[str | int], settings: DataSettings, *, merge_spellings: bool = True
) -> tuple[tuple[str, ...], np.ndarray]:
    """The class names, and each label's position among them, or -1 if it is left out."""
    if merge_spellings and isinstance(labels[0], str):
        texts = cast(Sequence[str], labels)
        spelled = class_spellings(texts, settings)
        labels = [spelled[label] for label in texts]
    names, numbers = number_classes(labels, settings.class_names)
    if settings.classes is not None:
        if not settings.classes:
            raise UserError(f"--classes names no class. Choose from {some(names, 20)}.")
        wanted = {_find_class(name, names, settings) for name in settings.classes}
        keep = np.array([name in wanted for name in names])
        numbers = np.where(keep, keep.cumsum() - 1, -1)[numbers]
        names = tuple(name for name in names if name in wanted)
    warn_of_lookalikes(names)
    return names, numbers


def grouped(examples: list[Example], settings: DataSettings) -> list[Example]:
    """With the groups and splits that flags, columns or paths give, and one spelling a group."""
    groups = [example.group for example in examples]
    if settings.rules.spellings:
        if settings.group_pattern is not None:
            groups = _captures(settings.group_pattern, [example.source for example in examples])
        elif settings.rules.named_groups and settings.group_column is None:
            groups = named_groups(examples)
        groups = list(map(cache(group_name), groups))
    places = zip(examples, groups, own_splits(examples, settings), strict=True)
    return [example._replace(group=group, split=split) for example, group, split in places]


def _find_class(wanted: str, names: Sequence[str], settings: DataSettings) -> str:
    if exact := [name for name in names if tidy(name) == tidy(wanted)]:
        return exact[0]
    alike = [name for name in names if name.casefold() == tidy(wanted).casefold()]
    if len(alike) == 1 and settings.label_case != "keep":
        return alike[0]
    close = difflib.get_close_matches(wanted, names, 1)
    raise UserError(
        f"--classes names {wanted!r}, which is not among the data's classes: {some(names, 20)}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + "Put spaces between names, and quotes around a name that has spaces."
    )


def _captures(pattern: str, paths: list[str]) -> list[str]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UserError(
            f"--group-pattern '{pattern}' is no regular expression: {error}."
        ) from error
    if not regex.groups:
        raise UserError(
            f"--group-pattern '{pattern}' has no capture. Put round brackets around the part "
            "that names the group, as in '(patient\\d+)_'."
        )
    # In '(a\d+)|(b\d+)', the first capture is the first that took part.
    matches = (regex.search(tidy(path)) for path in paths)
    groups = [next(filter(None, match.groups()), "") if match else "" for match in matches]
    if unmatched := [path for path, group in zip(paths, groups, strict=True) if not group]:
        raise UserError(
            f"--group-pattern '{pattern}' captures nothing in {counted(len(unmatched), 'path')}: "
            f"{some(unmatched)}. Give a pattern that finds every image's group."
        )
    _log.info("--group-pattern finds %s.", counted(len({*map(group_name, {*groups})}), "group"))
    return groups
