"""Tables in other formats than CSV, as the same header and rows of text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pipelines.sources.boxes.label_studio import flattened, holds_tasks
from pipelines.sources.tables.rows import Row, Table, read_text
from scaleproof.errors import UserError

_HEAD_BYTES = 2**16


def table_of(file: Path, records: Iterable[tuple[int, Mapping[str, Any]]]) -> Table:
    """From numbered records, whose keys are the headings."""
    numbered = list(records)
    header = list(dict.fromkeys(key for _, record in numbered for key in record))
    rows = (Row(n, [_as_cell(record.get(key)) for key in header], [], []) for n, record in numbered)
    return Table(file, Row(0, header, [], []), {}, [], rows)


def read_json(file: Path) -> Table:
    """An object on each line, or one array of them."""
    text = read_text(file)
    is_array = text.lstrip().startswith("[")
    records: list[tuple[int, Any]] = []
    for number, line in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            if line.strip():
                value = json.loads(line)
                records += enumerate(value, 1) if is_array else [(number, value)]
        except ValueError as error:
            raise UserError(f"Line {number} of {file} is not JSON: {error}.") from error
    if wrong := [number for number, record in records if not isinstance(record, dict)]:
        raise UserError(
            f'Line {wrong[0]} of {file} is not an object like {{"path": "1.jpg", "label": "cat"}}.'
        )
    if holds_tasks(file):
        return table_of(file, ((number, flattened(record, file)) for number, record in records))
    return table_of(file, ((n, row) for n, record in records for row in _annotated(record)))


def _annotated(record: dict[str, Any]) -> Iterator[dict[Any, Any]]:
    """The record, or a row for each annotation of a Label Studio task, as in that tool's CSV."""
    match record:
        case {"data": {**data}, "annotations": [*annotations]}:
            for annotation in annotations:
                match annotation:
                    case {"was_cancelled": True}:
                        pass
                    case {"result": [*results]} if all(isinstance(r, dict) for r in results):
                        yield data | dict(map(_choices, results))
        case _:
            yield record


def _choices(result: dict[str, Any]) -> tuple[str, object]:
    """The control's name, and its choice or whatever else it holds."""
    match result.get("value"):
        case {"choices": [value]} | {"choices": value}:
            pass
        case other:
            value = [other]
    return str(result.get("from_name", "choice")), value


def lists_photos(file: Path) -> bool:
    """Whether a JSON file is an array of records with no boxes in it, unlike COCO's object."""
    head = head_of(file).lstrip("\ufeff \t\r\n")
    is_array = re.match(r"\[\s*\{", head) is not None
    return is_array and not re.search(r'"(bbox|coordinates|points|x)"\s*:', head)


def head_of(file: Path) -> str:
    """The file's start, with its ASCII text legible in any encoding."""
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace")


def read_list(file: Path) -> Table:
    """No header, and on each line a path and perhaps its label, as in ImageNet's `train.txt`."""
    records: list[tuple[int, Any]] = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        match = re.fullmatch(r'"?(.+?\.[A-Za-z]\w+)"?[\s,;]+"?(.*?)"?', line.strip())
        if match and match[2]:
            records.append((number, {"path": match[1], "label": match[2]}))
        elif line.strip(" \t,;"):
            records.append((number, {"path": line.strip(' \t,;"')}))
    return table_of(file, records)


def _as_cell(value: object) -> str:
    if value is None or value != value:  # pandas writes NaN for a missing value
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
