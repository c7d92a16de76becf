"""The frames that a video shows at given times."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from scaleproof.images.errors import MAX_PIXELS, UnreadableImageError
from scaleproof.videos import DAMAGED_FRAME, SHORTEST_STEP
from scaleproof.videos.damage import ends_in_zeros, is_truncated
from scaleproof.videos.pictures import Screen

_Timed = tuple[float, av.VideoFrame | None]

# Files may be untrusted. A playlist under a video's name would open other files and addresses.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,mxf,h264,hevc",
    "protocol_whitelist": "file",
}
_INDEXED, _BROADCAST = ("mov", "matroska"), ("mpeg", "mpegts")
_AUDIO_LEAD = 0.25
"""Seconds. An audio encoder's delay starts the sound this little before the picture."""
_LONGEST_STEP_BACK, _LONGEST_GAP = 0.5, 10
"""Seconds. In an MPEG stream, more than that between two frames is a jump of its clock."""
_WORTH_SEEKING = 10


def frames_at(path: str, times: Iterable[float]) -> Generator[np.ndarray | None, None, None]:
    """The pixels on screen at each time until the video ends, or None where it is damaged.

    Times rise, in seconds from the video's start. A truncated video raises
    `UnreadableImageError` after its last frame.
    """
    with ExitStack() as opened:
        player = _Player(*opened.enter_context(_opened(path)), skips=True)
        for seconds in times:
            if player.advance(seconds) and player.is_stale:
                player = _Player(*opened.enter_context(_opened(path)), skips=False)
            if not player.advance(seconds):
                break
            yield player.pixels()
        else:
            return
        # A download that stops may leave the rest of its file as zeros.
        if is_truncated(path) or (ends_in_zeros(path) and player.end < player.stated_end - 1):
            raise UnreadableImageError(f"it is truncated after {player.end:.1f} seconds")
        if not player.end:
            raise UnreadableImageError("it holds no frames")


def frame_at(path: str, seconds: float) -> np.ndarray:
    with closing(frames_at(path, [seconds])) as frames:
        for pixels in frames:
            if pixels is None:
                raise UnreadableImageError(DAMAGED_FRAME)
            return pixels
    raise UnreadableImageError("the video ends before then")


def stated_duration(path: str) -> float:
    with _opened(path) as (container, _):
        return max(container.duration or 0, 0) / av.time_base


@contextmanager
def _opened(path: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    address = f"file:{Path(path).absolute()}"
    try:
        with av.open(address, container_options=_OPTIONS, metadata_errors="ignore") as container:
            covers = Disposition.attached_pic
            if not (streams := [s for s in container.streams.video if not s.disposition & covers]):
                sound = ", only sound" if container.streams.audio else ""
                raise UnreadableImageError(f"it holds no video{sound}")
            best = container.streams.best("video")
            stream = next((each for each in streams if each is best), streams[0])
            if not stream.codec_context:
                raise UnreadableImageError("FFmpeg has no decoder for it; save it as H.264")
            yield container, stream
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableImageError(error.strerror) from error
    except av.FFmpegError as error:
        cause = "truncated" if is_truncated(path) else "damaged, or not a video"
        raise UnreadableImageError(f"it is {cause} ({error.strerror})") from error


class _Player:
    """Plays forwards. If it `skips`, it decodes only from the last keyframe before each time."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, *, skips: bool) -> None:
        self._container, self._stream = container, stream
        self._format = container.format.name.partition(",")[0]
        # AVI stores no presentation times, and FFmpeg cannot guess them for these codecs.
        self._is_untimed = self._format == "avi" and stream.codec_context.name in ("h264", "hevc")
        self._skips = skips and not self._is_untimed
        self._tick = float(stream.time_base or 0)
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self._screen = Screen(stream.sample_aspect_ratio)
        self._start = (stream.start_time or 0) * self._tick
        earliest = inf if container.start_time is None else container.start_time / av.time_base
        if self._start - earliest > _AUDIO_LEAD:
            self._start = earliest
        self._wanted = 0.0
        self._frames = self._decoded()
        self._shown: _Timed = (-inf, None)
        self._next: _Timed | None = None
        self._skipped_to: float | None = None
        self.stated_end = (container.duration or 0) / av.time_base - max(self._start, 0)
        self.end = 0.0
        """The seconds up to which the file has been read."""

    def advance(self, seconds: float) -> bool:
        """Go to the frame that is on screen then. False if the video has ended."""
        self._wanted = seconds + SHORTEST_STEP / 2  # Stored times are rounded.
        while (coming := self._coming())[0] <= self._wanted:
            self._shown, self._next = coming, None
        return self._wanted < self.end

    @property
    def is_stale(self) -> bool:
        """A keyframe gave no picture in time. With intra refresh, one only begins a new picture."""
        return self._skipped_to is not None and self._shown[0] < self._skipped_to

    def pixels(self) -> np.ndarray | None:
        """Until the first frame is due, players show it too."""
        _, frame = self._shown if self._shown[0] > -inf else self._coming()
        return self._screen.pixels(frame) if frame else None

    def _coming(self) -> _Timed:
        self._next = self._next or next(self._frames, (inf, None))
        return self._next

    def _seconds(self, ticks: int) -> float:
        return ticks * self._tick - self._start

    def _decoded(self) -> Iterator[_Timed]:
        """Each frame after its time. From any damage to the next keyframe, the frames are None."""
        codec = self._stream.codec_context
        turns: deque[int] = deque()  # Untimed frames take the packets' times, in order.
        corrupt, is_damaged, due = set(), False, 0.0
        for packet, follows_gap in self._needed_packets():
            if follows_gap:
                codec.flush_buffers()
            if packet is not None and packet.pts is not None:
                if follows_gap:
                    due = self._skipped_to = self._seconds(packet.pts)
                if self._is_untimed:
                    turns.append(packet.pts)
                if packet.is_corrupt:
                    corrupt.add(packet.pts)
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                is_damaged = True
                yield due, None
                continue
            for frame in frames:
                is_damaged &= not frame.key_frame
                is_damaged |= frame.is_corrupt or frame.pts in corrupt
                ticks = turns.popleft() if turns else frame.pts
                seconds = due if ticks is None else self._seconds(ticks)
                due = seconds + self._ticks_of(frame) * self._tick
                self.end = max(self.end, due)
                yield seconds, None if is_damaged else frame

    def _needed_packets(self) -> Iterator[tuple[av.Packet | None, bool]]:
        """Each packet with whether others were left out before it, and then None for the end."""
        held: list[av.Packet] = []
        keyframe: int | None = None
        has_begun = follows_gap = False
        for packet in self._packets():
            has_begun |= packet.is_keyframe  # A recording of a broadcast may begin between two.
            if not has_begun:
                continue
            seconds = inf
            if packet.pts is not None:
                seconds = self._seconds(packet.pts)
                if not packet.is_discard:
                    self.end = max(self.end, seconds + self._ticks_of(packet) * self._tick)
                if packet.is_keyframe and seconds <= self._wanted and self._skips:
                    held, keyframe, follows_gap = [], packet.pts, True
                elif keyframe is not None and packet.pts < keyframe:
                    continue  # It is shown before that keyframe, and refers to what was left out.
            held.append(packet)
            if seconds > self._wanted or not self._skips:
                yield from ((each, follows_gap and each is held[0]) for each in held)
                held, follows_gap = [], False
        if self._wanted < self.end:
            yield from ((each, follows_gap and each is held[0]) for each in held)
        yield None, False

    def _packets(self) -> Iterator[av.Packet]:
        """On one clock, also where recordings were joined."""
        if self._skips and self._format in _INDEXED and self._wanted > _WORTH_SEEKING:
            with suppress(av.FFmpegError):  # Then it is read from the start.
                early = self._start + self._wanted - 1  # An index may hold decoding times.
                self._container.seek(int(early / self._tick), stream=self._stream)
        may_jump = self._format in _BROADCAST
        shift, due = 0, None
        for packet in self._container.demux(self._stream):
            if not packet.size:
                continue
            if self._is_untimed:
                packet.pts = packet.dts
            if self._format == "avi" and packet.dts == 0 and packet.pts:  # B-frames delay it.
                self._start = packet.pts * self._tick
            if may_jump and packet.dts is not None:
                gap = 0 if due is None else packet.dts + shift - due
                if not -_LONGEST_STEP_BACK <= gap * self._tick <= _LONGEST_GAP:
                    shift -= gap
                packet.dts += shift
                packet.pts = None if packet.pts is None else packet.pts + shift
                due = packet.dts + self._ticks_of(packet)
            yield packet

    def _ticks_of(self, part: av.Packet | av.VideoFrame) -> int:
        """How long it is shown."""
        return part.duration or max(round(1 / (self._stream.guessed_rate or 25) / self._tick), 1)
