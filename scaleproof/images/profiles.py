"""Colour profiles: from a file's own colour space to sRGB."""

import io
import re
import struct
from functools import lru_cache, partial

import numpy as np
from PIL import Image, ImageCms

from scaleproof.images.flatten import ToSrgb, is_grey

_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
_GREYS = Image.frombytes("L", (256, 1), bytes(range(256)))
_COLOURS = Image.fromarray((np.indices((6, 6, 6)) * 51).reshape(3, 1, -1).T.astype(np.uint8))

# Red, green and blue in XYZ under D50, by their code in ITU-T H.273: BT.2020 and Display P3.
_PRIMARIES = {
    9: ((0.67348, 0.27904, -0.00193), (0.16567, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),
}
_NCLX_BOX = re.compile(rb"colrnclx\0(.)", re.DOTALL)


def conversion(image: Image.Image, data: bytes) -> ToSrgb | None:
    """None if the image is sRGB already, or if its profile is broken: viewers then ignore it."""
    profile = image.info.get("icc_profile") or _named_profile(image, data)
    if not isinstance(profile, bytes):
        return None
    return _conversion(
        profile, "L" if is_grey(image) else "CMYK" if image.mode == "CMYK" else "RGB"
    )


@lru_cache(maxsize=16)
def _conversion(profile: bytes, mode: str) -> ToSrgb | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), _SRGB, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform.apply
    probe = _GREYS if mode == "L" else _COLOURS
    shown = transform.apply(probe).convert(mode)
    # The many profiles of sRGB itself differ by rounding.
    if np.abs(np.asarray(shown, np.int16) - np.asarray(probe)).max() <= 1:
        return None
    return partial(Image.Image.point, lut=list(shown.tobytes())) if mode == "L" else transform.apply


def _named_profile(image: Image.Image, data: bytes) -> bytes | None:
    """HEIC and AVIF may name their primaries by a number, which Pillow drops for AVIF."""
    code = image.info.get("nclx_profile", {}).get("color_primaries")
    if image.format == "AVIF" and (box := _NCLX_BOX.search(data, 0, 2**16)):
        code = box[1][0]
    return _with_primaries(code) if code in _PRIMARIES else None


@lru_cache
def _with_primaries(code: int) -> bytes:
    """The sRGB profile with other primaries, since Pillow cannot build one."""
    profile = bytearray(_SRGB.tobytes())
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), _PRIMARIES[code], strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 2**16) for value in xyz))
    return bytes(profile)
