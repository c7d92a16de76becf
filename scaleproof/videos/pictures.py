"""From a decoded frame to the pixels that a player shows."""

import threading
from fractions import Fraction
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter

from scaleproof.images.errors import MAX_PIXELS, TOO_LARGE, ImageTooLargeError

# The default routines round coarsely, and differ between processors.
_EXACT = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.BITEXACT
)
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_WIDE_GAMUT = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE432)
_SDR: dict[str, Any] = {
    "dst_color_trc": ColorTrc.BT709,
    "dst_color_primaries": ColorPrimaries.BT709,
}

# Videos share this one, because it takes two seconds to compute its table of colours.
_wide_reformatter, _wide_lock = VideoReformatter(), threading.Lock()


class Screen:
    """Shows one video's frames. `pixel_aspect` is a stored pixel's width over its height."""

    def __init__(self, pixel_aspect: Fraction | None) -> None:
        self._pixel_aspect = pixel_aspect or 1
        self._reformatter = VideoReformatter()
        self._matrix: np.ndarray | None = None

    def pixels(self, frame: VideoFrame) -> np.ndarray:
        """uint8 (height, width, 3): upright, with square pixels, in the colours of sRGB."""
        width = max(round(frame.width * self._pixel_aspect), 1)
        if width * frame.height > MAX_PIXELS:
            raise ImageTooLargeError(TOO_LARGE)
        wanted: dict[str, Any] = {"width": width, "format": "rgb24", "interpolation": _EXACT}
        if frame.color_trc in _HDR or frame.color_primaries in _WIDE_GAMUT:
            with _wide_lock:
                shown = _wide_reformatter.reformat(frame, **wanted, **_SDR)
        else:
            shown = self._reformatter.reformat(frame, **wanted)
        return np.ascontiguousarray(self._upright(shown.to_ndarray(), frame))

    def _upright(self, pixels: np.ndarray, frame: VideoFrame) -> np.ndarray:
        """The display matrix takes (x, y) to (ax + cy, bx + dy). It may mirror as well as turn."""
        if self._matrix is None:  # Once: `side_data` keeps its frame alive in a reference cycle.
            stored = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = np.frombuffer(bytes(stored), np.int32) if stored else np.eye(3).ravel()
        a, b, _, c, d, *_ = self._matrix.tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
