"""A weighted semaphore, to bound the memory of photos that are decoded at the same time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Each holder takes a share of the total. One that asks for more than that runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._queue = threading.Lock()  # Without it, small shares could starve a large one.
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        amount = min(amount, self._total)
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify()
