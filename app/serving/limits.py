"""The server's limits, and its error type. `docs/serving.md` explains each figure."""

MEGABYTE = 2**20

BODY_BYTES = 64 * MEGABYTE  # A 50-megapixel JPEG of the best quality fits, also in base64.
BODY_SECONDS = 60
BOXES_PER_REQUEST = 1024
CONNECTIONS = 4096
HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 10
HELD_PIXELS = 100_000_000
IMAGES_PER_REQUEST = 1024
IMAGE_SIDE = 65_535  # As in JPEG. Resizing takes memory by the length of a side, not the area.
LARGE_PIXELS = 25_000_000
PIXELS_PER_REQUEST = 1_000_000_000
QUEUED_BYTES = 4 * BODY_BYTES


class RequestError(Exception):
    """Ends a request with this status and `{"error": message}`."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Allowance:
    """An amount that open requests share. Only the event loop's thread may use it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def fits(self, amount: int) -> bool:
        # A request that is alone always fits, or it could be told to retry for ever.
        return not self.used or self.used + amount <= self.limit

    def take(self, amount: int) -> None:
        if not self.fits(amount):
            raise RequestError("The server's queue is full. Try again shortly.", 503)
        self.used += amount

    def give_back(self, amount: int) -> None:
        self.used -= amount


def check_image_count(count: int) -> None:
    if count > IMAGES_PER_REQUEST:
        raise RequestError(
            f"A request may hold {IMAGES_PER_REQUEST:,} images. Send these in several.", 413
        )
