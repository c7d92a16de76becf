"""Random access to images that arrive as a stream, without holding them in memory."""

import threading
import weakref
from array import array

from pipelines.records.cache import cache_path, scratch_file, writing_to
from scaleproof.errors import UserError

_MOST_PICKLED = 2 * 10**9


class Spool:
    """A list of byte strings in an unnamed temporary file, which a killed process frees too."""

    def __init__(self) -> None:
        self._file = scratch_file()
        weakref.finalize(self, self._file.close)
        self._bounds = array("q", [0])
        self._lock = threading.Lock()

    def extend(self, items: list[bytes]) -> None:
        with self._lock, writing_to(cache_path()):
            self._file.seek(self._bounds[-1])
            self._file.write(b"".join(items))
            self._file.flush()
            for item in items:
                self._bounds.append(self._bounds[-1] + len(item))

    def __getstate__(self) -> list[bytes]:
        """For a cluster's workers, which cannot open the file."""
        if self._bounds[-1] > _MOST_PICKLED:
            raise UserError(
                "--cluster sends each worker all the images of an .npz, Parquet or TFDS source, "
                "and these take over 2 GB. Save them as image files in a folder that every "
                "machine sees, or leave out --cluster."
            )
        return [self[index] for index in range(len(self))]

    def __setstate__(self, items: list[bytes]) -> None:
        Spool.__init__(self)
        self.extend(items)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        start, stop = self._bounds[index], self._bounds[index + 1]
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)
