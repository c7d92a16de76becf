"""Small videos whose every frame shows its own number."""

from fractions import Fraction

import av
import numpy as np

BITS = 12


def numbered(number):
    """48x96 pixels: the number's bits as black and white bars, above a little moving texture."""
    pixels = np.zeros((48, 8 * BITS, 3), np.uint8)
    pixels[:32] = np.repeat((number >> np.arange(BITS) & 1) * 255, 8)[:, None]
    pixels[32:] = np.roll(np.random.default_rng(0).integers(0, 256, (16, 8 * BITS, 1)), number, 1)
    return pixels


def number_of(pixels):
    return None if pixels is None else int((pixels[16, 4::8, 1] > 128) @ 2 ** np.arange(BITS))


def write_clip(
    path,
    pictures,
    codec="libx264",
    *,
    rate=25,
    milliseconds=None,
    start=0,
    pix_fmt="yuv420p",
    options=None,
    container_options=None,
    turn=None,
    matrix=None,
    sound=False,
    **tags,
):
    """`pictures` may be a count of `numbered` ones. `tags` are attributes of the encoder."""
    pictures = [*map(numbered, range(pictures))] if isinstance(pictures, int) else pictures
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        stream = container.add_stream(codec, rate, options={"g": "30"} | (options or {}))
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt, stream.thread_count = pix_fmt, 1
        tick = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
        for name, value in ({"time_base": tick} | tags).items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            add_silence(container, len(pictures) / rate + sound)
        for at, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(
                format=pix_fmt, dst_colorspace=matrix, dst_color_range=tags.get("color_range")
            )
            frame.pts = int(start / tick) + (milliseconds[at] if milliseconds else at)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def add_silence(container, seconds):
    stream = container.add_stream("aac", 48000, layout="mono")
    samples = np.zeros((1, int(48000 * seconds)), np.float32)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
    frame.sample_rate, frame.pts = 48000, 0
    container.mux([*stream.encode(frame), *stream.encode()])
