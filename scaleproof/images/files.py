"""Opens an image file with the reader that gets it right.

Importing this module sets Pillow's size limit to `MAX_PIXELS` and teaches it to read HEIC.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from scaleproof.images import damage
from scaleproof.images.errors import MAX_PIXELS, TOO_LARGE, ImageTooLargeError, UnreadableImageError
from scaleproof.images.flatten import as_image, flatten
from scaleproof.images.profiles import conversion

if TYPE_CHECKING:
    from tifffile import TiffPage

# Files may be untrusted, so Pillow's other readers are disabled: one runs Ghostscript.
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
IMAGE_SUFFIXES = frozenset(suffix for group in _SUFFIXES_BY_FORMAT.values() for suffix in group)
"""In lower case. They say which files in a folder are images; content decides the format."""

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow's checks stay on, because some readers allocate while they parse the header. Its
# warnings are about sizes that we refuse anyway, or about metadata that we do not use.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
# glibc keeps freed blocks of up to 32 MB for their thread, so allocate larger ones.
Image.core.set_block_size(64 * 2**20)


class ImageData:
    """A decoded file. Raises `UnreadableImageError` if it gives no pixels at all."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.damage = ""
        """Why the pixels are wrong, although there are some."""
        with _errors_named():
            self._page = _unusual_tiff_page(data)
            self._has_end = not data.startswith(b"\xff\xd8") or damage.jpeg_has_end(data)
            self._image = self._read_page(self._page) if self._page else self._read()
            self._to_srgb = conversion(self._image, data)

    def pixels(self) -> np.ndarray:
        """As a viewer shows them: uint8 (height, width, 1 or 3)."""
        with _errors_named():
            return flatten(self._image, self._to_srgb)

    @property
    def is_corrected(self) -> bool:
        """Whether `uncorrected` can differ from `pixels`."""
        return bool(self._page or self._to_srgb or not self._has_end)

    def uncorrected(self) -> np.ndarray | None:
        """What Pillow alone makes of the file, if anything. Runs store digests of these pixels."""
        with suppress(UnreadableImageError), _errors_named():
            is_pillows = self._has_end and not self._page
            return flatten(self._image if is_pillows else _loaded(_opened(self._data)))
        return None

    @property
    def is_partly_transparent(self) -> bool:
        """Whether transparency draws a shape, or hides one."""
        if not self._image.has_transparency_data or self._image.mode.startswith("I"):
            return False
        layer = self._image if self._image.mode in ("LA", "RGBA") else self._image.convert("RGBA")
        ranges = np.array(layer.getextrema())
        return bool(ranges[-1, 0] < 255 and np.ptp(ranges, axis=1).any())

    def _read(self) -> Image.Image:
        data = self._data
        image = _opened(data if self._has_end else data + damage.JPEG_END)
        self.is_deep = _is_deep(image)
        if image.format == "PPM":
            self.damage = damage.ppm_damage(data, image)
        _loaded(image)
        if image.format in ("JPEG", "MPO"):
            self.damage = damage.jpeg_damage(data, image, self._has_end)
        return image

    def _read_page(self, page: "TiffPage") -> Image.Image:
        from scaleproof.images.tiff import read_page

        self.is_deep = page.bitspersample == 16 and page.sampleformat == 1
        try:
            return read_page(page)
        except UnreadableImageError as error:
            if (pixels := self.uncorrected()) is None:
                raise
            self.damage = str(error)
            return as_image(pixels)


class OpenedImage(ImageData):
    """An image that the caller opened or made. `is_deep` says that it was scaled from 16 bits."""

    def __init__(self, image: Image.Image, is_deep: bool = False) -> None:
        if not (image.width and image.height):
            raise UnreadableImageError("it is empty")
        self.is_deep = is_deep or image.mode.startswith("I")
        with _errors_named():
            if isinstance(image, ImageFile.ImageFile) and image.tile:  # not read yet
                if not getattr(image, "fp", None):
                    raise UnreadableImageError("its file was closed before it was read")
                self.is_deep = _is_deep(image)
            image.load()
            self._image, self._to_srgb = image, conversion(image, b"")


def pixel_count(data: bytes) -> int:
    """Width times height, from the header alone: a measure of what decoding will cost."""
    with _errors_named():
        if page := _unusual_tiff_page(data):
            # Many bands cost as much as a larger picture.
            return page.imagewidth * page.imagelength * max(page.samplesperpixel // 3, 1)
        image = _opened(data)
        return image.width * image.height


@contextmanager
def _errors_named() -> Iterator[None]:
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        formats = ", ".join(_SUFFIXES_BY_FORMAT)
        raise UnreadableImageError(
            f"it is damaged, or not an image in one of the formats {formats}"
        ) from error
    except Exception as error:  # The readers report damage through many exception types.
        raise UnreadableImageError(f"it is damaged ({str(error).strip()})") from error


def _unusual_tiff_page(data: bytes) -> "TiffPage | None":
    if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return None
    from scaleproof.images.tiff import unusual_page  # Only TIFF files pay for loading tifffile.

    return unusual_page(data)


def _opened(data: bytes) -> ImageFile.ImageFile:
    if not data:
        raise UnreadableImageError("the file is empty")
    image = Image.open(io.BytesIO(data), formats=tuple(_SUFFIXES_BY_FORMAT))
    if image.width * image.height > MAX_PIXELS:
        raise ImageTooLargeError(TOO_LARGE)
    if image.format == "HEIF" and damage.heif_is_cut(data):
        raise UnreadableImageError(damage.TRUNCATED)
    return image


def _loaded(image: ImageFile.ImageFile) -> Image.Image:
    _match_colour_key_to_pixels(image)
    image.load()  # This turns TIFF and HEIC upright, and clears their tag.
    return image


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether it has 16 bits a sample. For colour, only the reader's arguments tell."""
    if image.format == "TIFF":
        return image.getexif().get(ExifTags.Base.BitsPerSample) in (16, (16,) * 3, (16,) * 4)
    arguments = str(image.tile[0].args) if image.format in ("PNG", "PPM") else ""
    return ";16" in arguments or "65535" in arguments


def _match_colour_key_to_pixels(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that stands for transparent."""
    if image.format != "PNG" or (key := image.info.get("transparency")) is None:
        return
    match image.tile[0].args:
        case "L;2":
            image.info["transparency"] = (key & 0b11) * 85
        case "L;4":
            image.info["transparency"] = (key & 0b1111) * 17
        case "RGB;16B":
            image.info["transparency"] = tuple(sample >> 8 for sample in key)
