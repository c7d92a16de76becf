import asyncio
import threading
import tracemalloc

import numpy as np
import pytest

from app.serving.batcher import Batcher


def run_behind_a_busy_model(requests, *, size=4, merge=True):
    """Each request's result, and the batches that the model saw after the one that held it."""
    busy, release, batches = threading.Event(), threading.Event(), []

    def model(images):
        busy.set()
        release.wait()
        batches.append(images.tolist())
        if (images < 0).any():
            raise ValueError("negative")
        return {"double": 2 * images}

    async def main():
        batcher = Batcher(model, size, merge)
        first = asyncio.create_task(batcher.run(np.array([0])))
        await asyncio.to_thread(busy.wait)
        tasks = [asyncio.create_task(batcher.run(np.array(request))) for request in requests]
        await asyncio.sleep(0)
        first.cancel()
        release.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    results = asyncio.run(main())
    return [r if isinstance(r, Exception) else r["double"].tolist() for r in results], batches[1:]


@pytest.mark.parametrize(
    ("merge", "expected"), [(True, [[1, 2, 3], [4, 5]]), (False, [[1], [2, 3], [4, 5]])]
)
def test_waiting_requests_share_a_batch_up_to_its_size(merge, expected):
    results, batches = run_behind_a_busy_model([[1], [2, 3], [4, 5]], merge=merge)
    assert results == [[2], [4, 6], [8, 10]]
    assert batches == expected


def test_a_large_request_lets_others_in_between_its_slices():
    results, batches = run_behind_a_busy_model([[1, 2, 3, 4, 5, 6], [7]])
    assert results == [[2, 4, 6, 8, 10, 12], [14]]
    assert batches[0] == [1, 2, 3, 4]
    assert batches[1][0] == 7


def test_a_request_that_breaks_the_model_fails_alone():
    (before, broken, after), _ = run_behind_a_busy_model([[1], [-1], [3]])
    assert (before, after) == ([2], [6])
    assert isinstance(broken, ValueError)


def test_memory_stays_flat_when_the_model_never_catches_up():
    started, may_finish = threading.Semaphore(0), threading.Semaphore(0)

    def model(images):
        started.release()
        may_finish.acquire(timeout=60)
        return {"same": images}

    async def main():
        batcher, used = Batcher(model, 4, merge=True), []
        running = asyncio.create_task(batcher.run(np.array([0])))
        await asyncio.sleep(0)
        for turn in range(500):  # The next request always arrives while the model is busy.
            started.acquire(timeout=60)
            waiting = asyncio.create_task(batcher.run(np.array([0])))
            await asyncio.sleep(0)
            may_finish.release()
            await running
            running = waiting
            if turn in (99, 499):
                used.append(tracemalloc.get_traced_memory()[0])
        may_finish.release()
        await running
        return used[1] - used[0]

    tracemalloc.start()
    try:
        assert asyncio.run(main()) < 50_000
    finally:
        tracemalloc.stop()
