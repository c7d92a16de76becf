"""An `.npz` file with `x_train` and `y_train`, and optionally the same for `val` and `test`."""

import zipfile
import zlib
from functools import partial
from pathlib import Path

from numpy.lib import format as npy

from pipelines.settings import DataSettings
from pipelines.sources.arrays import StoredArray, source_from_arrays
from pipelines.sources.source import SPLIT_WORDS, Source, Split
from scaleproof.errors import UserError
from scaleproof.wording import some


def open_npz(path: Path, settings: DataSettings) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            return source_from_arrays(path.stem, str(path), _splits(archive), settings)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path} as an .npz file: {error}. Save it again with numpy.savez."
        ) from error


def _splits(archive: zipfile.ZipFile) -> dict[Split, tuple[StoredArray, StoredArray]]:
    members = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
    splits: dict[Split, tuple[StoredArray, StoredArray]] = {}
    for word, split in SPLIT_WORDS.items():
        keys = (f"x_{word}", f"y_{word}")
        absent = [key for key in keys if key not in members]
        if len(absent) == 2:
            continue
        if absent:
            raise UserError(
                f"{archive.filename} has no {absent[0]}. Give both {keys[0]} and {keys[1]}."
            )
        if split in splits:
            raise UserError(f"{archive.filename} has two {split} splits. Keep one.")
        splits[split] = (_stored(archive, members[keys[0]]), _stored(archive, members[keys[1]]))
    if not splits:
        raise UserError(
            f"{archive.filename} has no x_train and y_train; it holds {some(members) or 'nothing'}"
            ". Save it with numpy.savez(path, x_train=images, y_train=labels)."
        )
    return splits


def _stored(archive: zipfile.ZipFile, member: str) -> StoredArray:
    name = f"{member.removesuffix('.npy')} in {archive.filename}"
    with archive.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise UserError(
            f"{name} holds pickled Python objects, which can run code and are never loaded. Save "
            "images of one size with numpy.stack, and text labels with .astype(str)."
        )
    return StoredArray(name, shape, dtype, partial(archive.open, member), offset, fortran_order)
