"""Which labels are one class, and which names are one group, however they were typed."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

from pipelines.settings import DataSettings
from scaleproof.errors import UserError
from scaleproof.wording import some

_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_WORD = re.compile(r"[^\W\d_]+")
_log = logging.getLogger(__name__)


def class_spellings(labels: Sequence[str], settings: DataSettings) -> dict[str, str]:
    """For each label, its class's name: as a flag spells it, or else as most images do."""
    if not settings.rules.spellings:
        return {label: label for label in labels}
    tidied = {label: tidy(label) for label in set(labels)}
    counts = Counter(tidied[label] for label in labels)
    flagged = {tidy(name) for name in settings.class_names or ()}
    key = _folded if _ignores_case(counts, settings) else _unfolded
    names: dict[str, str] = {}
    for alike in _alike(counts, key):
        name = max(alike, key=lambda spelling: (spelling in flagged, counts[spelling], spelling))
        names |= dict.fromkeys(alike, name)
        if len(alike) > 1:
            _log.info("Taking %s as one class, %r.", some(alike), name)
    return {label: names[spelling] for label, spelling in tidied.items()}


def tidy(label: str) -> str:
    """Remove invisible characters and spare spaces, and normalise accents to NFC."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", label)).split()) or label


def group_name(text: str) -> str:
    """The same for `Patient 01` and `patient1`, or `1` and `1.0`. No digit is rounded away."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
    text = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split()))  # `1 23` is not `12 3`.
    has_thousands = re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+(\.\d+)?", text)
    number = re.sub("[, ]", "", text) if has_thousands else text.replace(",", ".")
    if re.fullmatch(r"[+-]?\d+(\.\d*)?(e[+-]?\d\d?)?", number):
        whole, _, fraction = f"{Decimal(number):f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
    return re.sub(r"(?<!\d)(?<!\d\.)0+(?=\d)|(?<=\d)\.0+(?![\d.])", "", text)


def _unfolded(name: str) -> str:
    """Normalise wide letters and ligatures (NFKC), except in symbols, which may be classes."""
    return unicodedata.normalize("NFKC", name) if sum(map(str.isalpha, name)) > 2 else name


def _folded(name: str) -> str:
    return _unfolded(name).casefold()


def _alike(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    sets = defaultdict(list)
    for name in sorted(names):
        sets[key(name)].append(name)
    return list(sets.values())


def _ignores_case(counts: Counter[str], settings: DataSettings) -> bool:
    if settings.label_case != "auto":
        return settings.label_case == "ignore"
    clashes = [alike for alike in _alike(counts, _folded) if len({*map(_unfolded, alike)}) > 1]
    for names in (settings.class_names, settings.classes):
        if any(len({*alike} & {*(names or ())}) > 1 for alike in clashes):
            return False
    if all(map(_are_words, clashes)):
        return True
    if _are_alphabet(clashes, counts):
        return False
    unclear = [name for alike in clashes if not _are_words(alike) for name in alike]
    raise UserError(
        f"Cannot tell whether labels that differ only in letter case are one class: "
        f"{some(unclear, 8)}. Pass --label-case ignore to merge them, or --label-case keep to "
        "keep them apart."
    )


def _are_words(spellings: list[str]) -> bool:
    """True for Cat and cat, or No and no. False where case may matter: A and a, CO and Co."""
    for words in map(set, zip(*map(_WORD.findall, spellings), strict=False)):
        length = min(map(len, words))
        is_short_word = length == len(words) == 2 and any(map(str.islower, words))
        if len(words) > 1 and (length > 2 or is_short_word):
            return True
    return False


def _are_alphabet(clashes: list[list[str]], counts: Counter[str]) -> bool:
    """Whether the labels are letters common in both cases, unlike M, m, F, f or a few typos."""
    if any(len(name) > 1 for alike in clashes for name in alike):
        return False
    letters = sorted(ord(alike[0]) for alike in clashes)
    are_enough = len(letters) > 3 or len(counts) == 2
    are_in_a_row = 1 < len(letters) == letters[-1] - letters[0] + 1
    rarer, commoner = (sum(pick(counts[n] for n in c) for c in clashes) for pick in (min, max))
    return (are_enough or are_in_a_row) and rarer * 3 >= commoner
