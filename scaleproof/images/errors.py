"""Why a file gives no pixels."""

from scaleproof.errors import UserError

MAX_PIXELS = 200_000_000
TOO_LARGE = f"it has more than {MAX_PIXELS // 1_000_000} megapixels; save a smaller copy"


class UnreadableImageError(UserError):
    """A file that gives no pixels. The message says why; the caller says which file."""


class ImageTooLargeError(UnreadableImageError):
    """An image whose header announces more than `MAX_PIXELS`."""
