"""Latency, throughput, fairness and memory of `scaleproof serve`, in both runtimes, on loopback.

    python -m benchmarks.serving saved_models/flowers flowers/

The clients share the machine with the server, so they do as little as they can: each sends
ready-made bytes, and checks that the answer's status is 200.
"""

import asyncio
import io
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import uvloop
from PIL import Image
from tyro.conf import Positional
from urllib3 import encode_multipart_formdata

from app.console import command, parse, print_table
from benchmarks.results_page import with_tables
from pipelines.atomic import write_text
from scaleproof.errors import UserError
from scaleproof.inference.exports import ONNX_FILE, find_version
from scaleproof.listing import files_below, is_image

HOST = "127.0.0.1"
PREDICT = "/v1/models/model:predict"
LEFT_OUT = {"ONNX Runtime": "", "TensorFlow": ONNX_FILE}
"""For each runtime, the file without which a version runs in it."""
_PHOTOS, _EXPORTS = 200, 8

Figures = dict[str, str]


@dataclass(frozen=True)
class Flags:
    """Measure the server on one export, and rewrite the manual's table."""

    export: Positional[Path]
    """A model's folder or one version, with a model.onnx."""
    photos: Positional[Path]
    """A folder of photos to send."""
    clients: int = 32
    seconds: float = 2
    """The length of each measurement."""
    page: Path = Path("docs/serving.md")


def upload(path: str, files: list[bytes]) -> bytes:
    """A whole HTTP request."""
    body, kind = encode_multipart_formdata([("image", ("photo", file)) for file in files])
    head = f"POST {path} HTTP/1.1\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


@dataclass(frozen=True)
class Server:
    port: int

    async def send(self, request: bytes) -> bytes:
        reader, writer = await asyncio.open_connection(HOST, self.port)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        finally:
            writer.close()
        if not head.startswith(b"HTTP/1.1 200"):
            raise UserError(f"The server refused a request: {body.decode()}")
        return body

    async def metric(self, sample: str) -> float:
        text = (await self.send(b"GET /metrics HTTP/1.1\r\n\r\n")).decode()
        return float(re.search(rf"^{re.escape(sample)} (\S+)", text, re.MULTILINE)[1])

    async def megabytes(self) -> str:
        return f"{await self.metric('process_resident_memory_bytes') / 2**20:,.0f}"

    async def latencies(self, requests: Iterator[bytes], seconds: float) -> list[float]:
        """One client, which sends each request when the last one is answered."""
        times = [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            await self.send(next(requests))
            times.append(time.perf_counter())
        return np.diff(times).tolist()

    async def waits(self, requests: list[bytes], seconds: float, behind: bytes = b"") -> str:
        """Median and longest milliseconds, while two other clients keep sending `behind`."""
        others = [
            asyncio.create_task(self.latencies(itertools.repeat(behind), np.inf))
            for _ in range(2 if behind else 0)
        ]
        await asyncio.sleep(0.2)
        waits = await self.latencies(itertools.cycle(requests), seconds)
        for other in others:
            if not other.cancel():
                other.result()  # It failed.
        return f"{1000 * statistics.median(waits):,.0f} ({1000 * max(waits):,.0f})"

    async def throughput(self, requests: list[bytes], flags: Flags) -> str:
        async def totals() -> np.ndarray:
            names = (f'scaleproof_batch_images_{end}{{model="model"}}' for end in ("sum", "count"))
            return np.array([await self.metric(name) for name in names])

        before, started, shared = await totals(), time.perf_counter(), itertools.cycle(requests)
        await asyncio.gather(*(self.latencies(shared, flags.seconds) for _ in range(flags.clients)))
        seconds = time.perf_counter() - started
        images, batches = await totals() - before
        return f"{images / seconds:,.1f} ({images / batches:.1f})"


@contextmanager
def serving(root: Path, *flags: str) -> Iterator[Server]:
    arguments = [sys.executable, "-m", "app.serve", str(root), "--port", "0", *flags]
    environment = os.environ | {"SCALEPROOF_API_KEY": ""}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            notes = ""
            while not (ready := re.search(r"Ready at .*:(\d+)/", notes)):
                notes += (line := process.stderr.readline())
                if not line:
                    raise UserError(notes)
            yield Server(int(ready[1]))
        finally:
            process.kill()


async def measure(flags: Flags, root: Path, left_out: str, photos: list[bytes]) -> Figures:
    async def publish(server: Server | None, name: str, number: int) -> None:
        source, ignore = find_version(flags.export).resolve(), shutil.ignore_patterns(left_out)
        draft = shutil.copytree(source, root / ".draft", ignore=ignore, copy_function=os.symlink)
        (root / name).mkdir(exist_ok=True)
        draft.rename(root / name / str(number))
        async with asyncio.timeout(60):
            while server and f'"name":"{name}","version":{number},'.encode() not in (
                await server.send(b"GET /models HTTP/1.1\r\n\r\n")
            ):
                await asyncio.sleep(0.05)

    by_size = defaultdict(list)
    for photo in photos:
        by_size[Image.open(io.BytesIO(photo)).size].append(upload(PREDICT, [photo]))
    mixed, alike = [upload(PREDICT, [photo]) for photo in photos], max(by_size.values(), key=len)
    fifty = upload(PREDICT, list(itertools.islice(itertools.cycle(photos), 50)))
    page, seconds = upload("/models/other/zoom", photos[:1]), flags.seconds
    rate = f"Photos a second from {flags.clients} clients"
    figures = {}
    await publish(None, "model", 1)
    with serving(root, "--no-batching") as server:
        unbatched = await server.throughput(alike, flags)
    started = time.perf_counter()
    with serving(root) as server:
        await server.send(mixed[0])
        figures["From start to first answer, s"] = f"{time.perf_counter() - started:.1f}"
        figures["One photo, ms: median (longest)"] = await server.waits(mixed, seconds / 2)
        figures["... behind two requests of 50"] = await server.waits(mixed, seconds, fifty)
        rates = {
            f"{rate} (mean batch)": await server.throughput(mixed, flags),
            "... all of one size": await server.throughput(alike, flags),
            "... all of one size, with `--no-batching`": unbatched,
        }
        memory = {"Resident MB after that, with one version": await server.megabytes()}
        for number in range(2, 2 + _EXPORTS):
            await publish(server, "model", number)
            await server.send(mixed[0])
        await asyncio.sleep(1)  # The last version's memory is returned after the switch.
        memory[f"... after {_EXPORTS} more exports"] = await server.megabytes()
        await publish(server, "other", 1)
        behind_pages = await server.waits(mixed, seconds, page)
        figures["... behind two page requests to another model"] = behind_pages
    return figures | rates | memory


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.serving")
    if not (find_version(flags.export) / ONNX_FILE).is_file():
        raise UserError(f"{flags.export} has no {ONNX_FILE}. Export it with --format onnx.")
    names = np.random.default_rng(0).permutation([*filter(is_image, files_below(flags.photos))])
    if not (photos := [(flags.photos / name).read_bytes() for name in names[:_PHOTOS]]):
        raise UserError(f"{flags.photos} holds no photos.")
    columns = {}
    for runtime, left_out in LEFT_OUT.items():
        with TemporaryDirectory() as root:
            columns[runtime] = uvloop.run(measure(flags, Path(root), left_out, photos))
    table = pd.DataFrame(columns).reset_index(names="")
    print_table(table, f"{flags.export}, with photos from {flags.photos}")
    write_text(flags.page, with_tables(flags.page.read_text(encoding="utf-8"), {"serving": table}))


if __name__ == "__main__":
    main()
