"""Finding the tables in a folder that describe its photos."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pipelines.examples import Example
from pipelines.settings import NONE, DataSettings
from pipelines.sources.columns import plain
from pipelines.sources.flags import BY_FOLDER
from pipelines.sources.locating import NoFilesError, image_root, locate
from pipelines.sources.own_splits import file_splits, split_called, split_mentioned
from pipelines.sources.tables.formats import head_of, read_list
from pipelines.sources.tables.headings import checked_rows, example_in
from pipelines.sources.tables.opening import read_rows
from pipelines.sources.tables.rows import Row, Table
from scaleproof.errors import UserError
from scaleproof.listing import files_below, is_image

NAMED_FOR_LABELS = re.compile(r"label|annot|truth|class|^gt$|^project-\d+-at-", re.IGNORECASE)

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".ndjson", ".manifest", ".lst")
_STORAGE = re.compile(r"|(.*[-_ ])?(data|images?|imgs?|photos|files|masks|thumbnails)")
_EXPORTED = ("metadata.csv", "metadata.jsonl", "_classes.csv")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_MODEL_OUTPUT = re.compile("predict|submission|probability", re.IGNORECASE)
_SIDECAR_LABEL = re.compile(r'"(?:label|class|category)(?:_?name)?"\s*:\s*("[^"]*"|\d+)|\A(\d+)$')


@dataclass(frozen=True)
class LabelFile:
    table: Table
    rows: list[Row]
    photos: list[Path]
    """The file that each row names."""
    split: str = ""
    """According to the table's own name and place."""

    @property
    def has_labels(self) -> bool:
        return "label" in self.table.columns


def find_label_files(root: Path, files: Sequence[str], settings: DataSettings) -> list[LabelFile]:
    """Of `files` below `root`, the tables that name its photos, with labels or without."""
    if settings.label_column == settings.group_column == settings.split_column == NONE:
        return []
    names = {file.rpartition("/")[2].lower() for file in files if is_image(file)}
    has_classes = are_class_names({class_folder(file) for file in files if is_image(file)})
    found = {}
    for name in _candidates(files):
        _refuse_empty_export(root / name, settings)
        try:
            # Beside class folders, columns of 0 and 1 in any other table are mere attributes.
            one_hot = not has_classes or _is_named(PurePosixPath(name).stem)
            if table := _read(root / name, root, settings, one_hot):
                found[name] = table
        except UserError as error:
            if settings.label_column != NONE and _may_hold_labels(root / name, names):
                raise UserError(f"{error} {BY_FOLDER}") from error
    if settings.label_column is None and not any(each.has_labels for each in found.values()):
        _refuse_sidecar_labels(root, files)
    splits = file_splits(list(found), settings)
    return [replace(each, split=s) for each, s in zip(found.values(), splits, strict=True)]


def _candidates(files: Sequence[str]) -> Iterator[str]:
    sidecars = {stem for f in files if is_image(f) for stem in (f, f.rpartition(".")[0])}
    for name in files:
        if is_image(name) or name.rpartition(".")[0] in sidecars:
            continue
        path = PurePosixPath(name)
        if _MODEL_OUTPUT.search(path.stem) or (name.count("/") > 2 and path.stem != "metadata"):
            continue
        suffix = path.suffix.lower()
        if suffix in _TABLES or (
            suffix in (".txt", ".yaml", ".yml", *_SPREADSHEETS) and _is_named(path.stem)
        ):
            yield name


def _refuse_sidecar_labels(root: Path, files: Sequence[str]) -> None:
    """Stop if `1.json` or WebDataset's `1.cls` labels each photo otherwise than its folder does."""
    photos = {stem for f in files if is_image(f) for stem in (f, f.rpartition(".")[0])}
    sidecars = [
        f for f in files if f.endswith((".json", ".cls")) and f.rpartition(".")[0] in photos
    ]
    labels: dict[str, str] = {}
    for name in sidecars if 2 * len(sidecars) > sum(map(is_image, files)) else ():
        if match := _SIDECAR_LABEL.search(head_of(root / name)):
            label = (match[1] or match[2]).casefold()
            if labels.setdefault(class_folder(name), label) != label:
                raise UserError(
                    f"Files such as {root / name} give each photo a label, which cannot be read. "
                    f"Give --data a CSV of their paths and labels. {BY_FOLDER}"
                )


def _is_named(stem: str) -> bool:
    """Whether the name is that of a label file, or of a split's list."""
    return bool(NAMED_FOR_LABELS.search(stem) or split_mentioned(stem) or stem == "metadata")


def class_folder(path: str) -> str:
    """The folder that would be the photo's class."""
    folders = path.split("/")[:-1]
    return folders[len(folders) > 1 and bool(split_called(folders[0]))] if folders else ""


def are_class_names(folders: set[str]) -> bool:
    """Whether the folders may be classes, unlike `images`, or `part1` and `part2`."""
    stems = {re.sub(r"(?<=\D)[\W_]*\d+$", "", name.lower()) for name in folders}
    return len([stem for stem in stems if not (_STORAGE.fullmatch(stem) or split_called(stem))]) > 1


def _refuse_empty_export(file: Path, settings: DataSettings) -> None:
    if file.name not in _EXPORTED or settings.label_column == NONE:
        return
    lines = head_of(file).strip().splitlines()
    if len(lines) <= (file.suffix == ".csv") and any(map(is_image, files_below(file.parent))):
        raise UserError(f"{file} lists none of the photos beside it. Export it again. {BY_FOLDER}")


def _read(file: Path, root: Path, settings: DataSettings, one_hot: bool) -> LabelFile | None:
    if file.suffix.lower() in _SPREADSHEETS:
        raise UserError(f"{file} seems to hold labels. Save it as 'CSV UTF-8' in its place.")
    try:
        table, rows = read_rows(file, settings, one_hot)
    except UserError:
        if file.suffix.lower() not in (".txt", ".csv", ".tsv") or not _is_list(file):
            raise
        plain_columns = replace(settings, path_column=None, group_column=None)
        table, rows = checked_rows(read_list(file), plain_columns)
    if not rows or any(_MODEL_OUTPUT.match(plain(cell)) for cell in table.header.cells):
        return None
    unlabelled = replace(table, columns={k: v for k, v in table.columns.items() if k != "label"})
    examples = [example_in(unlabelled, row) for row in rows]
    if "label" in table.columns:
        labels = [row.cells[table.columns["label"]] for row in rows]
        are_ids = not (split_mentioned(file.stem) or any(is_image(e.source) for e in examples))
        if are_ids and len({*labels}) == len(rows) > 1:
            return None  # It gives each class's name by its id.
        if not any(labels) and split_mentioned(file.stem) == "test":
            table = unlabelled
        examples = [e._replace(label=label) for e, label in zip(examples, labels, strict=True)]
    return LabelFile(table, rows, _located(file, root, examples, settings))


def _located(file: Path, root: Path, examples: list[Example], settings: DataSettings) -> list[Path]:
    try:
        return locate(file, image_root(file.parent, settings), examples)
    except NoFilesError:
        if file.parent == root:
            raise
        return locate(file, root, examples)


def _is_list(file: Path) -> bool:
    """Whether the first line is a path, with at most one more cell."""
    cells = re.split("[,;\t]", head_of(file).strip().partition("\n")[0].strip().rstrip(",;"))
    is_path = any(map(is_image, cells[0].strip('"').split())) or "/" in cells[0]
    return len(cells) <= 2 and (is_path or (len(cells) == 1 and file.suffix.lower() == ".txt"))


def _may_hold_labels(file: Path, photos: set[str]) -> bool:
    """Whether a file that cannot be used is too likely a label file to be passed over."""
    is_named = bool(NAMED_FOR_LABELS.search(file.stem))
    if file.suffix.lower() in (*_SPREADSHEETS, ".parquet"):
        return is_named or file.name == "metadata.parquet"
    head = head_of(file).lower()
    has_labels = re.search("label|choice|class|categor", head) and not _MODEL_OUTPUT.search(head)
    if file.suffix.lower() == ".json" and not (is_named or has_labels):
        return False
    # Label Studio puts eight hexadecimal digits before each uploaded name.
    cells = [cell.strip() for cell in re.split(r"""[\n\r\t,;:|"'/\\]|\b[0-9a-f]{8}-""", head)]
    if not photos.isdisjoint([*cells, *head.split()]):
        return True
    # Ids may be plain numbers, which any table has. Unlike a list of classes, labels repeat.
    lines, counts = head.splitlines(), Counter(filter(None, cells))
    ids = counts.keys() & {photo.rpartition(".")[0] for photo in photos}
    is_named |= bool(re.search("label|image|img|file", head.partition("\n")[0]))
    return is_named and len(ids) > 1 and 2 * len(ids) >= len(lines) and max(counts.values()) > 2
