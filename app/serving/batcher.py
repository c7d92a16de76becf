"""Running concurrent requests as one batch."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from scaleproof.inference.classifier import Forward, Outputs, joined


@dataclass(frozen=True)
class _Job:
    images: np.ndarray
    answer: asyncio.Future[Outputs]


class Batcher:
    """Requests that arrive while the model is busy form its next batch, so there is no batching
    delay. It needs no closing: its thread ends when the last reference to it is dropped.
    """

    def __init__(self, model: Forward, size: int, merge: bool) -> None:
        self._model = model
        self._size = size
        self._merge = merge
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "model")
        self._woken = False

    async def run(self, images: np.ndarray) -> Outputs:
        """The outputs for images at the model's input size."""
        if len(images) <= self._size:
            return await self._enqueue(images)
        # One slice at a time, so that other requests get their turn in between.
        starts = range(0, len(images), self._size)
        parts = [await self._enqueue(images[start : start + self._size]) for start in starts]
        return joined(parts)

    def _enqueue(self, images: np.ndarray) -> asyncio.Future[Outputs]:
        job = _Job(images, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        # The thread takes jobs until it finds none. Under steady load it never does, so more than
        # one call to wake it would pile up without end.
        if not self._woken:
            self._woken = True
            self._thread.submit(self._drain)
        return job.answer

    def _drain(self) -> None:
        self._woken = False
        while self._waiting:
            jobs = [self._waiting.popleft()]
            room = self._size - len(jobs[0].images)
            while self._merge and self._waiting and len(self._waiting[0].images) <= room:
                jobs.append(self._waiting.popleft())
                room -= len(jobs[-1].images)
            jobs[0].answer.get_loop().call_soon_threadsafe(_deliver, jobs, self._results(jobs))

    def _results(self, jobs: list[_Job]) -> list[Outputs | Exception]:
        try:
            outputs = self._model(np.concatenate([job.images for job in jobs]))
        except Exception as error:
            # Run alone, only the request that is at fault fails.
            return [error] if len(jobs) == 1 else [self._results([job])[0] for job in jobs]
        results: list[Outputs | Exception] = []
        start = 0
        for job in jobs:
            end = start + len(job.images)
            results.append({name: values[start:end] for name, values in outputs.items()})
            start = end
        return results


def _deliver(jobs: list[_Job], results: list[Outputs | Exception]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if job.answer.cancelled():
            continue
        if isinstance(result, Exception):
            job.answer.set_exception(result)
        else:
            job.answer.set_result(result)
