"""TFDS's downloads, made to stop on Ctrl-C and to give up soon when there is no network.

TFDS still decides what to fetch, and retries a busy server. By default it has no timeout, retries
an absent network for minutes, and downloads in threads that Python waits for at exit. It has no
settings for these, so parts of its downloader are replaced while it runs.
"""

import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from urllib.error import URLError

import requests
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import download_manager, downloader

from scaleproof.wording import first_line

CONNECT_SECONDS = 5.0
CONNECT_RETRIES = 3
SILENCE_SECONDS = 120.0
"""How long a server that has been reached may send nothing."""

_open_url = downloader._open_url


class FetchError(Exception):
    """A file could not be fetched. The message names its address and the cause."""

    def __init__(self, url: str, error: BaseException) -> None:
        route = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
        while cause := error.__cause__ or error.__context__:
            error = cause
        super().__init__(f"Fetching {url}{route} failed: {first_line(error)}")
        self.url = url


def download_and_prepare(builder: tfds.core.DatasetBuilder) -> None:
    downloads = _Downloads()
    impatient = SimpleNamespace(**vars(requests) | {"Session": _Session})
    with (
        patch.object(download_manager, "get_downloader", downloads.downloader),
        patch.object(downloader, "_open_url", downloads.open_url),
        patch.object(downloader, "requests", impatient),
        redirect_stdout(sys.stderr),
    ):
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
        finally:
            downloads.stop()


class _Session(requests.Session):
    def mount(self, prefix: Any, adapter: Any) -> None:
        # "Other" failures are a bad certificate and a proxy's refusal.
        limits = {"connect": CONNECT_RETRIES, "other": CONNECT_RETRIES}
        adapter.max_retries = adapter.max_retries.new(**limits)
        super().mount(prefix, adapter)


class _Downloads:
    """The executor for TFDS's downloader. Its threads are daemons, since a read can block."""

    def __init__(self) -> None:
        self._is_stopped = False
        self._unfinished: set[Path] = set()
        self._waiting: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def downloader(self, max_simultaneous_downloads: int | None) -> downloader._Downloader:
        made = downloader._Downloader()
        made._executor = self
        for _ in range(max_simultaneous_downloads or made._DEFAULT_MAX_SIMULTANEOUS_DOWNLOADS):
            threading.Thread(target=self._work, daemon=True).start()
        return made

    def submit(self, download: Callable, url: str, scratch: Path, verify: bool) -> Future:
        future: Future = Future()

        def run() -> None:
            try:
                result = download(url, scratch, verify)
            except Exception as error:
                future.set_exception(error)
            else:
                self._unfinished.discard(scratch)
                future.set_result(result)

        self._unfinished.add(scratch)
        self._waiting.put(run)
        return future

    @contextmanager
    def open_url(self, url: str, **options: Any) -> Iterator[tuple[Any, Iterator[bytes]]]:
        timeout = (CONNECT_SECONDS, SILENCE_SECONDS)
        try:
            with _open_url(url, timeout=timeout, **options) as (response, blocks):
                yield response, self._until_stopped(blocks)
        except (requests.RequestException, URLError, tfds.download.DownloadError) as error:
            raise FetchError(url, error) from error

    def stop(self) -> None:
        """Stop the running downloads and delete their partial files, which TFDS cannot resume."""
        self._is_stopped = True
        self._waiting.put(None)
        for scratch in [*self._unfinished]:
            shutil.rmtree(scratch, ignore_errors=True)

    def _work(self) -> None:
        while (run := self._waiting.get()) and not self._is_stopped:
            run()
        self._waiting.put(None)  # wakes the next thread

    def _until_stopped(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if self._is_stopped:
                raise CancelledError
            yield block
