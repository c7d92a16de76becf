"""Decoding images and videos in threads, one batch ahead of the model."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from scaleproof.images import UnreadableImageError, with_channels
from scaleproof.images.blank import Levels
from scaleproof.inference.inputs import Stamp, opened, stamp_of
from scaleproof.videos import DAMAGED_FRAME, frame_path, video_reader


class Input(NamedTuple):
    position: int
    image: Any
    """One item of `each_image`."""
    first_frame: int | None = None
    """Set for a video. Frame n is the one on screen after n times `every` seconds."""


@dataclass(slots=True)
class Result:
    """What became of an image or a frame. Each video ends with one more, which has no `value`."""

    position: int
    """That of its `Input`."""
    file: str | None = None
    path: str | None = None
    """The file's, with the time for a frame."""
    stamp: Stamp | None = None
    """The file's, from before it was read."""
    frame: int | None = None
    value: Any = None
    levels: Levels | None = None
    problem: str = ""
    """Why it could not be read."""


def grouped(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    """Up to `size` consecutive images, or one video."""
    for is_video, run in groupby(inputs, lambda each: each.first_frame is not None):
        while group := list(islice(run, 1 if is_video else size)):
            yield group


@dataclass(frozen=True)
class BatchReader:
    prepare: Callable[[int, np.ndarray], Any]
    """From an input's position and its pixels to a result's `value`. It runs in threads."""
    channels: int
    size: int
    every: float
    folder: str
    """Where relative paths start. A cluster's workers have other working folders."""

    def batches(self, inputs: Iterable[Input]) -> Iterator[list[Result]]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            started = self._started(inputs, pool)
            coming = next(started, None)
            while coming:
                batch = coming()
                coming = next(started, None)
                yield batch

    def _started(
        self, inputs: Iterable[Input], pool: ThreadPoolExecutor
    ) -> Iterator[Callable[[], list[Result]]]:
        """For each batch, a function that waits for it."""

        def start(each: Input) -> Input:
            if each.first_frame is not None:
                return each
            # An array is read at once, since a generator may reuse its memory.
            is_file = isinstance(each.image, str)
            return each._replace(
                image=pool.submit(self._image, each) if is_file else self._image(each)
            )

        for group in grouped(map(start, inputs), self.size):
            if group[0].first_frame is None:
                yield lambda own=group: [_waited(each.image) for each in own]  # type: ignore[misc]
                continue
            frames, has_more = self._frames(group[0]), True
            while has_more:
                batch = pool.submit(list, islice(frames, self.size))
                yield batch.result
                has_more = batch.result()[-1].frame is not None

    def _image(self, each: Input) -> Result:
        result, image = self._begun(each)
        try:
            decoded = opened(image)
            pixels = decoded.pixels()
        except UnreadableImageError as error:
            return replace(result, problem=str(error))
        result.levels = Levels.of(decoded, pixels)
        del decoded  # It is larger than the pixels.
        result.value = self.prepare(each.position, with_channels(pixels, self.channels))
        return result

    def _frames(self, each: Input) -> Iterator[Result]:
        (end, path), first = self._begun(each), each.first_frame or 0
        try:
            times = (number * self.every for number in count(first))
            for number, pixels in enumerate(video_reader().frames_at(path, times), first):
                frame = replace(end, path=frame_path(each.image, number * self.every), frame=number)
                if pixels is None:
                    frame.problem = DAMAGED_FRAME
                else:
                    frame.levels = Levels(int(pixels.min()), int(pixels.max()))
                    frame.value = self.prepare(each.position, with_channels(pixels, self.channels))
                yield frame
        except UnreadableImageError as error:
            end.problem = str(error)
        yield end

    def _begun(self, each: Input) -> tuple[Result, Any]:
        """An empty result, and what to open."""
        if not isinstance(name := each.image, str):
            return Result(each.position), name
        path = os.path.join(self.folder, name)  # noqa: PTH118
        return Result(each.position, name, name, stamp_of(path)), path


def _waited(result: Result | Future[Result]) -> Result:
    return result.result() if isinstance(result, Future) else result
