"""Damage that the decoders do not report."""

import re
import struct
from collections.abc import Iterator

import numpy as np
import simplejpeg
from PIL import Image, ImageFile

JPEG_END = b"\xff\xd9"
TRUNCATED = "it is damaged (image file is truncated)"

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9


def jpeg_has_end(data: bytes) -> bool:
    return data.endswith(JPEG_END) or any(kind == _END_OF_IMAGE for kind, _ in _segments(data))


def jpeg_damage(data: bytes, image: Image.Image, has_end: bool) -> str:
    """libjpeg fills what is missing with grey and only warns, and Pillow drops its warnings."""
    if image.info.get("progressive"):
        if _finished_coefficients(data) < 64 * len(image.getbands()):
            return TRUNCATED
    elif has_end:
        corner = np.array(image.getpixel((image.width - 1, image.height - 1)))
        if image.mode != "CMYK" and abs(corner - 128).max() > 2:
            return ""  # It does not end in grey, which spares most photos a second decoding.
    if not has_end:
        # A download that stops leaves the rest of its file as zeros, which decode to garbage.
        data = (data.rstrip(b"\0") if data.endswith(bytes(64)) else data) + JPEG_END
    try:
        colours = "CMYK" if image.mode == "CMYK" else "GRAY"
        simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1, strict=True)
    except ValueError as warning:
        is_cut = re.search("premature end|instead of RST", str(warning), re.IGNORECASE)
        if is_cut or not (has_end or "before marker 0xd9" in str(warning)):
            return TRUNCATED
    return ""


def ppm_damage(data: bytes, image: ImageFile.ImageFile) -> str:
    """Check the length: raw samples have no markers, so one added byte shifts all the rest."""
    if data[:2] not in (b"P4", b"P5", b"P6"):
        return ""
    codec, _, start, arguments = image.tile[0]
    is_deep = image.mode == "I" or (codec == "ppm" and arguments[-1] > 255)  # type: ignore[index,operator]
    row = (image.width + 7) // 8 if image.mode == "1" else image.width * len(image.getbands())
    rest = data[start + row * image.height * (2 if is_deep else 1) :]
    if re.match(rb"\s*(\Z|P[1-7]\s)", rest) and not _has_doubled_line_ends(data, start, rest):
        return ""
    return (
        "it is damaged (it is longer than its header says, as when a copy in text mode changes "
        "its line ends)"
    )


def heif_is_cut(data: bytes) -> bool:
    """Phones store a photo as tiles, and libheif silently leaves missing ones blank."""
    box_start = 0
    while box_start + 16 <= len(data):
        size, kind, long_size = struct.unpack_from(">I4sQ", data, box_start)
        size = long_size if size == 1 else size
        box_start += size
        if kind == b"mdat" or size < 8:
            return box_start > len(data)
    return False


def _has_doubled_line_ends(data: bytes, start: int, rest: bytes) -> bool:
    """After a header that ends in CR LF, the LF is read as the first sample."""
    return bool(rest) and data[start - 1 : start + 1] == b"\r\n"


def _segments(jpeg: bytes) -> Iterator[tuple[int, bytes]]:
    """Each segment's kind and body. Following their lengths skips a thumbnail's markers."""
    position = 2
    while marker := _JPEG_MARKER.search(jpeg, position):
        kind, start = marker[0][1], marker.end()
        position = start + int.from_bytes(jpeg[start : start + 2])
        yield kind, jpeg[start + 2 : position]
        if kind == _END_OF_IMAGE:
            return


def _finished_coefficients(jpeg: bytes) -> int:
    """Each scan's header ends with its band of coefficients and the bits still to come."""
    return sum(
        body[0] * (body[-2] - body[-3] + 1)
        for kind, body in _segments(jpeg)
        if kind == _START_OF_SCAN and len(body) >= 6 and body[-1] & 0xF == 0
    )
