"""Groups that the data names without a flag: a `patient_id` column, or `video_12/` folders."""

import logging
import re
from collections.abc import Sequence

from pipelines.examples import Example
from pipelines.sources.columns import other_columns, words
from pipelines.sources.spellings import group_name
from scaleproof.errors import UserError
from scaleproof.wording import counted, some

_CREATURES = "animal mouse rat cow pig sheep horse dog bird fish"
_RANKS = (
    "patient pat subject subj participant person individual donor user volunteer mrn pid driver"
    f" writer signer speaker actor child infant student household {_CREATURES}",
    "video vid movie recording case study exam examination encounter accession session visit slide"
    " wsi specimen observation plant tree youtube",
    "lesion clip sequence seq series scan volume burst track tracklet scene event leaf",
)
"""Nouns that name groups, the widest kind first. A later rank is nested in an earlier one, and
its numbers may restart in each, as a patient's visits do."""

_RANK = {noun: rank for rank, nouns in enumerate(_RANKS) for noun in nouns.split()}
_ONE_MEANING = "patient|participant|donor|mrn|video|recording|specimen|wsi|lesion|clip|burst"
_KINDS = (*_CREATURES.split(), "plant", "tree", "leaf", "scene", "event")
"""Nouns whose `_name` column holds a kind, and not an individual."""

_ONLY_WITH_ID = (*_KINDS, "pat", "user", "volume", "observation", "seq", "child")
_OFTEN_THE_CLASS = (*_KINDS, "subject", "person", "individual", "user", "writer", "actor", "child")
_ID = (
    "id|uid|uuid|instanceuid|identifier|name|number|num|nr|no|code|barcode|key|index|idx|ref|"
    "file(?:name)?"
)
_HEADING = re.compile(
    rf"(?:source|src|original|orig|parent|anon|anonymi[sz]ed|unique|(id)"
    rf"|\w+?(?=(?:{_ONE_MEANING}|subject|study)u?id$))?"
    rf"({'|'.join(_RANK)})s?({_ID}|path|url)?"
)
_FOLDER = re.compile(rf"(?:^|/)((?:{_ONE_MEANING}|subject|subj?)[-_ ]?\d+)/", re.IGNORECASE)
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "-", "-1", "?"}
_YES_OR_NO = {"true", "false", "yes", "no", "y", "n", "0", "1"}
_CHOOSE = "Choose with --group-column NAME, or give --group-column none if images are independent."
_log = logging.getLogger(__name__)

Groups = dict[str, list[str]]
"""By heading, each example's group, or an empty text."""


def named_groups(examples: Sequence[Example]) -> list[str]:
    """Each example's group: from its `group` column, or else as other columns or folders say."""
    given = [example.group for example in examples]
    plain, unclear = _candidates(examples)
    if any(given):
        for heading, groups in plain.items():
            if _rank(heading) == 0 and not _lies_within(groups, [*map(group_name, given)]):
                raise UserError(f"One {heading!r} is in several groups of 'group'. {_CHOOSE}")
        return given
    best = min(map(_rank, plain), default=len(_RANKS))
    if doubts := [heading for heading in unclear if _rank(heading) < best]:
        raise UserError(
            f"Cannot tell whether images with the same {doubts[0]!r} "
            f"({some(sorted({*unclear[doubts[0]]} - {''}))}) must stay in one split. {_CHOOSE}"
        )
    if not plain:
        return _from_folders(examples) or given
    rivals = [heading for heading in plain if _rank(heading) == best]
    widest = [h for h in rivals if all(_lies_within(plain[other], plain[h]) for other in rivals)]
    if not widest:
        raise UserError(f"Columns {some(rivals)} group the images in different ways. {_CHOOSE}")
    groups = plain.pop(widest[0])
    _report(groups, f"column {widest[0]!r}")
    for heading in sorted(plain, key=_rank):  # An unknown patient's lesion still stays together.
        pairs = list(zip(groups, plain[heading], strict=True))
        known = {part: group for group, part in pairs if group and part}
        groups = [group or (part and known.get(part, f"{heading}:{part}")) for group, part in pairs]
    return groups


def holds_groups(heading: str, cells: Sequence[str]) -> bool:
    """True for a `patient` column, or `animal` with ids, but not `animal` with cat and dog."""
    if not (match := _match(heading)):
        return False
    return bool(re.fullmatch(_ONE_MEANING, match[2]) or any(re.search(r"\d", c) for c in cells))


def _match(heading: str) -> re.Match[str] | None:
    return _HEADING.fullmatch("".join(words(heading)))


def _rank(heading: str) -> int:
    match = _match(heading)
    return _RANK[match[2]] if match else len(_RANKS)


def _candidates(examples: Sequence[Example]) -> tuple[Groups, Groups]:
    """The columns that plainly hold groups, and those that may hold categories instead."""
    plain, unclear = {}, {}
    labels = [str(example.label) for example in examples]
    for heading, cells in other_columns(examples, _match).items():
        match = _match(heading)
        assert match
        noun, has_id = match[2], bool(match[1] or match[3])
        has_id &= not (match[3] == "name" and noun in _KINDS)
        names = {cell: "" if cell.lower() in _MISSING else group_name(cell) for cell in {*cells}}
        groups, values = [names[cell] for cell in cells], {*names.values()} - {""}
        if len(values) < 2 or (not has_id and (values <= _YES_OR_NO or noun in _ONLY_WITH_ID)):
            continue
        is_plain = has_id or bool(re.fullmatch(_ONE_MEANING, noun))
        if _lies_within(labels, groups) and (noun in _OFTEN_THE_CLASS or not is_plain):
            continue  # It names the class, or a kind of class.
        are_numbered = all(re.search(r"\d", value) for value in values)
        if is_plain or len(values) >= (5 if are_numbered else 10):
            plain[heading] = groups
        elif are_numbered or len(values) > 2:
            unclear[heading] = groups
    return plain, unclear


def _lies_within(parts: Sequence[str], wholes: Sequence[str]) -> bool:
    """Whether no part occurs in two wholes."""
    pairs = {pair for pair in zip(parts, wholes, strict=True) if all(pair)}
    return len(pairs) == len({part for part, _ in pairs})


def _from_folders(examples: Sequence[Example]) -> list[str]:
    matches = [_FOLDER.search(example.source) for example in examples]
    groups = [match[1] if match else "" for match in matches]
    if len({*groups} - {""}) < 2 or any(
        group == example.label for group, example in zip(groups, examples, strict=True)
    ):
        return []
    _report(groups, f"folders such as {next(filter(None, groups))!r}")
    return groups


def _report(groups: list[str], origin: str) -> None:
    count = counted(len({*groups} - {""}), "group")
    _log.info("Found %s in %s. Each stays in one split.", count, origin)
