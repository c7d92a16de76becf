"""What a table's headings mean, and the example that each row gives."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.columns import plain
from pipelines.sources.own_splits import split_called
from pipelines.sources.source import SPLIT_WORDS
from pipelines.sources.tables.label_cells import ROBOFLOW_CLASSES, from_one_hot, single_label
from pipelines.sources.tables.rows import Columns, Row, Table, read_table
from scaleproof.errors import UserError
from scaleproof.wording import some

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid"),
}
"""What each column may be called, best first, ignoring case, punctuation and a plural s."""

EXPORTED_HEADINGS = {
    "path": (
        *("imagefilename", "imagename", "imgpath", "imgname", "img", "fname", "photo"),
        *("imageurl", "imageid", "imgid", "idcode", "id"),
    ),
    "label": (
        *("choice", "labelname", "categoryname", "target", "classid", "labelid", "categoryid"),
        *("breed", "species", "diagnosis", "dx", "tag"),
    ),
}
"""What Kaggle, Label Studio and other tools call them. These come after the plain names."""

_log = logging.getLogger(__name__)


def read_csv(file: Path, settings: DataSettings) -> Table:
    return read_table(file, lambda header: _columns_of(header, settings))


def checked_rows(
    table: Table, settings: DataSettings, one_hot: bool = True
) -> tuple[Table, list[Row]]:
    """The table with its columns' meanings, and its rows. It may lack labels."""
    columns = _columns_of(table.header.cells, settings)
    if table.file.name == ROBOFLOW_CLASSES and settings.label_column is None and "path" in columns:
        names = [plain(cell) for cell in table.header.cells]
        at = names.index("filename") if "filename" in names else columns["path"]
        columns = {"path": at}  # A class may have any name, even `label` or `set`.
    table = replace(table, columns=columns)
    _check_header(table, settings)
    rows = list(table.rows(check=settings.rules.input_checks))
    if "split" in columns:
        cells = {row.cells[columns["split"]].lower() for row in rows} - {""}
        unusual = cells - SPLIT_WORDS.keys()
        if unusual and (unusual == cells or all(map(split_called, unusual))):
            del columns["split"]  # `own_splits` reads folds and other words.
    if "group" in columns and settings.rules.named_splits and settings.group_column is None:
        cells = {row.cells[columns["group"]].lower() for row in rows}
        if len(cells) > 1 and cells <= SPLIT_WORDS.keys():
            del columns["group"]  # `own_splits` reads it as the splits.
    if one_hot and "label" not in columns and settings.label_column is None:
        return from_one_hot(table, rows, settings)
    return table, rows


def labelled_examples(table: Table, rows: list[Row], settings: DataSettings) -> list[Example]:
    """An example for each row of a table without boxes."""
    examples = [example_in(table, row) for row in rows]
    if not (settings.rules.single_labels and settings.multi_label_check):
        return examples
    return [
        example._replace(label=single_label(str(example.label), table.where(row)))
        for example, row in zip(examples, rows, strict=True)
    ]


def example_in(table: Table, row: Row, without: Sequence[int] = ()) -> Example:
    where = table.where(row)
    cells = {column: row.cells[at] for column, at in table.columns.items()}
    for column in (column for column in ("path", "label") if column in cells):
        is_nested = column == "path" and cells[column].startswith('[{"')
        if not cells[column] or is_nested or re.search(r"[\x00-\x1f]", cells[column]):
            found = f"the {column} {cells[column][:80]!r}" if cells[column] else f"no {column}"
            raise UserError(f"{where} has {found}. Mend the row or remove it.")
    word = cells.get("split", "").lower()
    if word and word not in SPLIT_WORDS:
        raise UserError(
            f"{where} has the split {cells['split']!r}. Use train, val or test, or leave it empty."
        )
    others = {
        heading: row.cells[at]
        for at, heading in enumerate(table.header.cells)
        if heading and at not in (*table.columns.values(), *without)
    }
    return Example(
        cells["path"].replace("\\", "/"),
        " ".join(cells.get("label", "").split()),  # No-break spaces look like plain ones.
        SPLIT_WORDS.get(word, ""),
        cells.get("group", ""),
        columns=others or None,
    )


def _columns_of(header: list[str], settings: DataSettings) -> Columns:
    names = [plain(cell) for cell in header]
    flags = _flags(settings)
    unused = [c for c in ("label", "group") if getattr(settings, f"{c}_column") == NONE]
    if settings.split_column or settings.test_fold or settings.validation_fold:
        unused.append("split")
    columns: Columns = {}
    for column, heading in flags.items():
        if heading in header or (plain(heading) and plain(heading) in names):
            columns[column] = (
                header.index(heading) if heading in header else names.index(plain(heading))
            )
    for headings in (HEADINGS, EXPORTED_HEADINGS):
        for column in (column for column in headings if column not in (*flags, *unused)):
            for heading in map(plain, headings[column]):
                # One column may be the path and the group, as an id is.
                taken = [
                    at for other, at in columns.items() if (other, column) != ("group", "path")
                ]
                if heading in names and names.index(heading) not in taken:
                    columns.setdefault(column, names.index(heading))
    if "path" not in (*columns, *flags):  # Hugging Face also takes `photo_file_name`.
        ends = [at for at, cell in enumerate(header) if cell.endswith("_file_name")]
        columns |= {"path": ends[0]} if len(ends) == 1 else {}
    if settings.group_pattern is not None and "group" not in flags:
        columns.pop("group", None)
    return columns


def _check_header(table: Table, settings: DataSettings) -> None:
    header, flags = table.header.cells, _flags(settings)
    if not any(header):
        raise UserError(f"{table.file} is empty. Give it a header and one row for each image.")
    found = f"Its columns are {some(filter(None, header), 20)}."
    for column, heading in flags.items():
        if column not in table.columns:
            raise UserError(
                f"{table.file} has no column {heading!r} for --{column}-column. {found}"
            )
    if "path" not in table.columns:
        require_columns(table, "path", *["label"] * (settings.label_column != NONE))
    for column, at in table.columns.items():
        spell = str if column in flags else plain
        if [*map(spell, header)].count(spell(header[at])) > 1:
            raise UserError(f"{table.file} has two {column} columns. Keep one.")
    for column, heading in table.headings.items():
        if column not in flags and plain(heading) in map(plain, EXPORTED_HEADINGS.get(column, ())):
            _log.info("Taking column %r as the %s.", heading, column)


def require_columns(table: Table, *columns: str) -> None:
    if missing := [column for column in columns if column not in table.columns]:
        raise UserError(
            f"{table.file} has no {' column and no '.join(missing)} column. Its columns are "
            f"{some(filter(None, table.header.cells), 20)}. Choose with "
            f"{' and '.join(f'--{column}-column' for column in missing)}, or write "
            f"{' and '.join(missing)} in the header row."
        )


def _flags(settings: DataSettings) -> dict[str, str]:
    given = {column: getattr(settings, f"{column}_column") for column in ("path", "label", "group")}
    return {column: heading for column, heading in given.items() if heading not in (None, NONE)}
