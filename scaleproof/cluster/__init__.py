"""Ordered maps over chunks of work: in this process or, inside `on_cluster`, on Ray.

The function is pickled once, with the models that it refers to, and each worker unpickles it
once. That is a worker's set-up. A chunk may run twice, so the function must have no side effects.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from scaleproof.errors import UserError

if TYPE_CHECKING:
    from scaleproof.cluster.ray_tasks import RayCluster

Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS_VARIABLE = "SCALEPROOF_WORKER_THREADS"

_cluster: ContextVar["RayCluster | None"] = ContextVar("cluster", default=None)


def ordered_map(function: Callable[[Item], Result], chunks: Iterable[Item]) -> Iterator[Result]:
    """As `map`. On a cluster each chunk is a task, and only a few are taken ahead."""
    return ordered_stream(partial(map, function), chunks, in_chunks(1))


def ordered_stream(
    transform: Callable[[Iterable[Item]], Iterator[Result]],
    items: Iterable[Item],
    split: Callable[[Iterable[Item]], Iterable[Sequence[Item]]],
) -> Iterator[Result]:
    """`transform(items)`, for work that reads ahead. A cluster transforms each chunk of `split`."""
    if cluster := _cluster.get():
        return chain.from_iterable(cluster.map(transform, split(items)))
    return transform(items)


def in_chunks(size: int) -> Callable[[Iterable[Item]], Iterator[list[Item]]]:
    def split(items: Iterable[Item]) -> Iterator[list[Item]]:
        left = iter(items)
        while chunk := list(islice(left, size)):
            yield chunk

    return split


def worker_threads() -> int:
    """In a cluster's worker, the CPUs that it has reserved. Elsewhere 0, which stands for all."""
    return int(os.environ.get(THREADS_VARIABLE, 0))


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Run this thread's maps on the Ray cluster at `address`. None leaves them in this process.

    Meanwhile `sys.stdout` is standard error, so take it beforehand to print results.
    """
    if address is None:
        yield
        return
    if not find_spec("ray"):
        raise UserError("--cluster needs Ray. In the checkout: pip install -e '.[ray]'")
    from scaleproof.cluster.ray_tasks import connected

    with connected(address) as cluster:
        token = _cluster.set(cluster)
        try:
            yield
        finally:
            _cluster.reset(token)
