import asyncio

import pytest
from starlette.requests import Request

from app.serving import bodies
from app.serving.limits import RequestError


@pytest.mark.parametrize(
    ("patience", "outcomes"), [(3600, [b"12345678", 503]), (-1, [408, b"abcdef"])]
)
def test_only_a_stalled_body_gives_way(monkeypatch, patience, outcomes):
    monkeypatch.setattr(bodies, "_STEP_SECONDS", patience)
    queue = bodies.BodyQueue(10)

    async def receive(messages):
        try:
            return await queue.receive(Request({"type": "http", "headers": []}, messages.get))
        except RequestError as error:
            return error.status

    async def race():
        first, second = asyncio.Queue(), asyncio.Queue()
        first.put_nowait({"type": "http.request", "body": b"123456", "more_body": True})
        tasks = asyncio.gather(receive(first), receive(second))
        await asyncio.sleep(0)
        second.put_nowait({"type": "http.request", "body": b"abcdef"})
        first.put_nowait({"type": "http.request", "body": b"78"})  # just too late to count
        return await tasks

    assert asyncio.run(race()) == outcomes
    assert queue.used == sum(len(body) for body in outcomes if isinstance(body, bytes))
