"""A limit on what threads hold between them, so that large photos do not add up in memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """A semaphore whose holders take unequal shares. One that wants more than all runs alone."""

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
