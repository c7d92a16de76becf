"""Finds truncated videos, whose end FFmpeg takes for an ordinary one."""

import os
import struct
from typing import BinaryIO

_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ZEROS = bytes(1024)


def is_truncated(path: str) -> bool:
    """Whether an MP4, Matroska or AVI file is shorter than its headers say."""
    with open(path, "rb") as file:  # noqa: PTH123
        size, start = os.fstat(file.fileno()).st_size, file.read(256)
        if start.startswith(_EBML):
            return _segment_end(start) > size
        if start.startswith(b"RIFF"):  # A writer that cannot seek leaves the size at its maximum.
            return size < 8 + int.from_bytes(start[4:8], "little") < 2**32
        return _media_end(file, size) > size


def ends_in_zeros(path: str) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123
        file.seek(max(os.fstat(file.fileno()).st_size - len(_ZEROS), 0))
        return file.read() == _ZEROS


def _segment_end(start: bytes) -> int:
    """0 for a live recording, whose size is stored as unknown: all ones."""
    at = start.find(_SEGMENT) + 4
    if not 4 <= at < len(start):
        return 0
    width = 9 - start[at].bit_length()
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(start[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length


def _media_end(file: BinaryIO, size: int) -> int:
    """Where the last `mdat` box ends, or 0. Phones append their own data after the boxes."""
    at = end = 0
    while at + 16 <= size:
        file.seek(at)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        if (length := long_length if length == 1 else length) < 8:
            break
        at += length
        end = at if kind == b"mdat" else end
    return end
