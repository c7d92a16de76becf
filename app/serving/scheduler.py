"""The one queue for decoding and running models, in which models and requests take turns.

A request is a list of steps, one for each image, box or view. A free thread takes a turn: a few
steps of one model, from the requests at the front of that model's queue, which then go to the back.
Images of one shape in a turn run as one batch. Only the event loop's thread changes the queues.
"""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.serving import metrics
from app.serving.limits import LARGE_PIXELS
from app.serving.loaded import Loaded
from scaleproof.inference.classifier import Outputs

THREADS = min(max(os.cpu_count() or 1, 2), 4)
"""One batch leaves cores idle between its operations, which another can use."""
_PIXELS_PER_TURN = 2**22
_SCAN_COST = 5
"""A pixel that is scanned counts as this many, since a scan takes far longer than decoding."""


class Step(NamedTuple):
    pixels: int
    """How many it decodes or resamples, which is the measure of its time and memory."""
    prepare: Callable[[], Any]
    """Makes one image for the model."""
    finish: Callable[[np.ndarray, Outputs], Any] | None = None
    """From that image and its outputs to the result. Without it, the model does not run, and the
    result is what `prepare` made."""


class Scheduler:
    """Requests with a large image have a thread of their own, so that they neither add up in
    memory nor hold back the others.
    """

    def __init__(self, merge: bool) -> None:
        self._small = _Pool(THREADS, merge)
        self._large = _Pool(1, merge)

    async def run(self, model: Loaded, steps: Sequence[Step]) -> list[Any]:
        """Each step's result. After an error or a cancellation, no further step starts."""
        if not steps:
            return []
        is_large = _cost(model, max(step.pixels for step in steps)) > LARGE_PIXELS
        with metrics.SCHEDULED_REQUESTS.track_inprogress():
            return await (self._large if is_large else self._small).run(model, _Job(steps))


def _cost(model: Loaded, pixels: int) -> int:
    return pixels * _SCAN_COST if model.predictor.scans else pixels


class _Job:
    """One request's steps."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.waiting = deque(enumerate(steps))
        self.count = len(steps)
        self.running = 0
        self.results: dict[int, Any] = {}
        self.errors: list[Exception] = []
        self.ended = asyncio.Event()

    @property
    def is_over(self) -> bool:
        return self.ended.is_set() or bool(self.errors) or len(self.results) == self.count


class _Task(NamedTuple):
    job: _Job
    position: int
    step: Step


class _Pool:
    def __init__(self, threads: int, merge: bool) -> None:
        self._size = threads
        self._threads = ThreadPoolExecutor(threads, "model")
        self._merge = merge
        self._queues: dict[Loaded, deque[_Job]] = {}
        """The model whose last turn ended longest ago comes first."""
        self._running: list[Loaded] = []

    async def run(self, model: Loaded, job: _Job) -> list[Any]:
        jobs = self._queues.setdefault(model, deque())
        place = len(jobs)
        while place and jobs[place - 1].running:  # Those are having their turn now.
            place -= 1
        jobs.insert(place, job)
        self._start_turns()
        try:
            await job.ended.wait()
            if job.errors:
                raise job.errors[0]
            return [job.results[at] for at in range(job.count)]
        finally:
            self._end(model, job)
            job.errors.clear()  # A traceback refers to the job, and the cycle would hold pixels.

    def _end(self, model: Loaded, job: _Job) -> None:
        job.ended.set()
        if job.waiting:
            job.waiting.clear()
            self._queues[model].remove(job)
            if not self._queues[model]:
                del self._queues[model]

    def _start_turns(self) -> None:
        while self._queues and len(self._running) < self._size:
            # By threads and not by turns, or a fast model would get only a sliver of the time.
            model = min(self._queues, key=self._running.count)
            tasks = self._take(model, self._queues[model])
            if not self._queues[model]:
                del self._queues[model]
            self._running.append(model)
            # `run_in_executor` would leave the thread idle for one more pass of the event loop.
            notify: Callable[..., object] = asyncio.get_running_loop().call_soon_threadsafe
            turn = self._threads.submit(_work, model, tasks)
            turn.add_done_callback(partial(notify, self._end_turn, model, tasks))

    def _take(self, model: Loaded, jobs: deque[_Job]) -> list[_Task]:
        """Steps in the order of the queue, up to the first that cannot join their batch."""
        tasks: list[_Task] = []
        pixels, most = 0, model.batch_size

        def fits(step: Step) -> bool:
            if not tasks:
                return True
            if model.predictor.reads_originals and step.pixels != tasks[0].step.pixels:
                return False  # It has another shape, and padding would change the answers.
            return len(tasks) < most and _cost(model, pixels + step.pixels) <= _PIXELS_PER_TURN

        for _ in range(len(jobs) if self._merge else 1):
            if not fits(jobs[0].waiting[0][1]):
                break
            job = jobs.popleft()
            while job.waiting and fits(job.waiting[0][1]):
                tasks.append(_Task(job, *job.waiting.popleft()))
                pixels += tasks[-1].step.pixels
                job.running += 1
            if job.waiting:
                jobs.append(job)
        return tasks

    def _end_turn(self, model: Loaded, tasks: list[_Task], turn: object) -> None:
        self._running.remove(model)
        if model in self._queues:
            self._queues[model] = self._queues.pop(model)
        for job, _, _ in tasks:
            job.running -= 1
            if job.is_over:
                self._end(model, job)
        self._start_turns()


def _work(model: Loaded, tasks: list[_Task]) -> None:
    """One turn, in a thread. An error ends only the request that caused it."""
    by_shape = defaultdict(list)
    for task in tasks:
        if task.job.is_over:
            continue
        try:
            prepared = task.step.prepare()
            if task.step.finish:
                by_shape[prepared.shape].append((task, prepared))
            else:
                task.job.results[task.position] = prepared
        except Exception as error:
            task.job.errors.append(error)
    for batch in by_shape.values():
        _run_batch(model, batch)


def _run_batch(model: Loaded, batch: list[tuple[_Task, np.ndarray]]) -> None:
    if not (batch := [(task, image) for task, image in batch if not task.job.is_over]):
        return
    images = [image for _, image in batch]
    try:
        outputs = model.forward(np.stack(images) if len(images) > 1 else images[0][None])
        for at, ((job, position, step), image) in enumerate(batch):
            assert step.finish
            own = {name: values[at : at + 1] for name, values in outputs.items()}
            job.results[position] = step.finish(image, own)
    except Exception as error:
        if len(batch) == 1:
            batch[0][0].job.errors.append(error)
        else:
            for one in batch:
                _run_batch(model, [one])
