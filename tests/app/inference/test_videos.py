"""Videos as people save them give the frames that a player shows."""

import os
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest

from scaleproof.images import UnreadableImageError
from scaleproof.videos import frame_path, is_video, without_time
from scaleproof.videos.frames import frame_at, frames_at
from tests.clips import add_silence, number_of, numbered, write_clip

QUIET_HEVC = {"x265-params": "log-level=none:pools=none", "preset": "ultrafast"}
COLOURS = np.array([[200, 40, 40], [40, 180, 60], [50, 60, 220], [16, 16, 16], [240, 240, 240]])
PATCHES = np.tile(COLOURS.repeat(16, 0).astype(np.uint8), (32, 1, 1))


def shown(path, every=1.0, start=0.0):
    return [*map(number_of, frames_at(path, count(start, every)))]


@pytest.mark.parametrize(
    ("name", "codec", "saved"),
    [
        ("a.mp4", "libx264", {}),
        ("open-gop.mp4", "libx264", {"options": {"x264-params": "open-gop=1:b-adapt=0"}}),
        ("fragments.mp4", "libx264", {"container_options": {"movflags": "frag_keyframe"}}),
        ("late.mp4", "libx264", {"start": 100}),
        ("trimmed.mp4", "libx264", {"start": -2}),
        ("longer-sound.mp4", "libx264", {"sound": 3}),
        ("a.mov", "libx265", {"options": QUIET_HEVC}),
        ("late.mkv", "libx264", {"start": 100}),
        ("sound.mkv", "libx264", {"sound": 3}),
        ("live.webm", "libvpx", {"container_options": {"live": "1"}}),
        ("late.ts", "libx264", {"start": 5000}),
        ("sound.mts", "libx264", {"sound": 1}),
        ("a.avi", "libx264", {}),
        ("xvid.avi", "mpeg4", {"options": {"bf": "2"}}),
        ("camera.avi", "mjpeg", {"pix_fmt": "yuvj420p"}),
        (
            "a.mpg",
            "mpeg2video",
            {"options": {"bf": "2"}, "container_options": {"packetsize": "128"}},
        ),
        ("a.wmv", "wmv2", {}),
        ("a.flv", "libx264", {}),
    ],
)
def test_each_time_gets_the_frame_then_on_screen(tmp_path, name, codec, saved):
    cut = 50 * name.startswith("trimmed")
    path = write_clip(tmp_path / name, 325 + cut, codec, **saved)
    for step in (1, 25, 29, 110):
        assert shown(path, step / 25) == [*range(cut, 325 + cut, step)]
    assert shown(path, start=11) == [275 + cut, 300 + cut]
    assert number_of(frame_at(path, 11.99)) == 299 + cut
    with pytest.raises(UnreadableImageError, match="ends before"):
        frame_at(path, 13)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_is_read_by_time(tmp_path, name):
    times = [0, 10, 20, 990, 1010, 4500, 4510, 5000, 5040]
    path = write_clip(tmp_path / name, len(times), milliseconds=times, options={"bf": "0"})
    assert shown(path) == [0, 3, 4, 4, 4, 7]


def test_intra_refresh_has_keyframes_that_decoding_cannot_start_from(tmp_path):
    wide = [np.pad(numbered(at), ((0, 16), (0, 400), (0, 0))) for at in range(160)]
    options = {"x264-params": "intra-refresh=1:scenecut=0", "bf": "0", "preset": "veryfast"}
    frames = frames_at(write_clip(tmp_path / "a.mp4", wide, options=options), count(0, 3))
    assert [number_of(pixels[:, :96]) for pixels in frames] == [0, 75, 150]


@pytest.mark.slow
def test_a_phones_hdr_is_shown_as_an_ordinary_photo(tmp_path):
    """HLG in BT.2020, with white at 203 of 1,000 nits, as in ITU-R BT.2100 and BT.2408."""
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = 0.203 * (PATCHES / 255) ** 2.4 @ np.transpose(to_2020)
    scene = light * (light @ [0.2627, 0.678, 0.0593])[..., None] ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    signal = np.rint(255 * np.where(scene < 1 / 12, np.sqrt(3 * scene), bright)).astype(np.uint8)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 1}
    path = write_clip(tmp_path / "a.mov", [signal], pix_fmt="yuv420p10le", matrix="bt2020", **tags)
    assert np.abs(signal[16, 8::16] - COLOURS).max() > 40
    np.testing.assert_allclose(frame_at(path, 0)[16, 8::16], COLOURS, atol=20)


def test_a_single_frame_gives_a_row(tmp_path):
    assert shown(write_clip(tmp_path / "a.mp4", [numbered(7)])) == [7]


def test_joined_recordings_play_one_after_the_other(tmp_path):
    parts = [
        write_clip(tmp_path / f"{at}.ts", [*map(numbered, range(at, at + 50))], start=start)
        for at, start in ((0, 60), (50, 2), (100, 9000))
    ]
    (tmp_path / "all.ts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    assert shown(str(tmp_path / "all.ts")) == [*range(0, 150, 25)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_phones_video_is_turned_upright(tmp_path, quarters, mirrored):
    path = write_clip(tmp_path / "a.mov", [numbered(5)], turn=(90 * quarters, mirrored))
    expected = np.rot90(numbered(5), quarters)[:, :: -1 if mirrored else 1]
    assert np.abs(frame_at(path, 0) - expected.astype(int)).mean() < 8


def test_pixels_are_made_square_before_turning(tmp_path):
    narrow = [PATCHES[:, ::2].copy()]
    path = write_clip(tmp_path / "a.mp4", narrow, sample_aspect_ratio=Fraction(2), turn=(-90,))
    pixels = frame_at(path, 0)
    assert pixels.shape == (80, 32, 3)
    np.testing.assert_allclose(pixels[8::16, 16], COLOURS, atol=12)


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"color_range": 2},
        {"matrix": "itu709", "colorspace": 1, "color_range": 1},
        {"matrix": "itu709", "colorspace": 1, "color_range": 2},
        {"matrix": "itu709", "colorspace": 1, "color_range": 1, "pix_fmt": "yuv420p10le"},
    ],
)
def test_colours_are_the_same_in_any_range_and_matrix(tmp_path, saved):
    path = write_clip(tmp_path / "a.mp4", [PATCHES], options={"qp": "0"}, **saved)
    np.testing.assert_allclose(frame_at(path, 0)[16, 8::16], COLOURS, atol=3)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
@pytest.mark.parametrize("zeros", [0, 1])
def test_a_truncated_video_gives_its_frames_and_then_an_error(tmp_path, name, options, zeros):
    path = write_clip(tmp_path / name, 250, container_options=options)
    os.truncate(path, (size := Path(path).stat().st_size) * 2 // 3)
    if zeros:
        os.truncate(path, size)
    if zeros and name == "a.mp4":  # Its index still lists every frame.
        assert shown(path)[-3:] == [None] * 3
        return
    numbers = []
    with pytest.raises(UnreadableImageError, match="truncated after"):
        numbers.extend(map(number_of, frames_at(path, count())))
    assert numbers[:4] == [0, 25, 50, 75]
    assert all(number in (25 * at, None) for at, number in enumerate(numbers))


def test_damage_costs_only_the_frames_up_to_the_next_keyframe(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 150, options={"sc_threshold": "0"})
    with av.open(path) as container:
        packet = [*container.demux()][65]
        place, size = packet.pos, packet.size
    with Path(path).open("r+b") as file:
        file.seek(place)
        file.write(bytes(size))
    assert shown(path) == [0, 25, 50, None, 100, 125]


def test_files_without_a_picture_say_why(tmp_path):
    with av.open(tmp_path / "memo.mp4", "w") as container:
        add_silence(container, 1)
    whole = write_clip(tmp_path / "whole.mp4", 50)
    (tmp_path / "no-index.mp4").write_bytes(Path(whole).read_bytes()[:2000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    (tmp_path / "empty.mp4").touch()
    causes = {"memo": "only sound", "no-index": "truncated", "gone": "No such file"}
    for name, cause in (causes | {"playlist": "not a video", "empty": "not a video"}).items():
        with pytest.raises(UnreadableImageError, match=cause):
            shown(str(tmp_path / f"{name}.mp4"))


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(write_clip(tmp_path / "a.ts", 30)).rename(odd := "pipe:100%d #t=1 花.TS")
    Path("index.ts").write_text("export const a = 1;")
    assert (is_video(odd), is_video("index.ts"), shown(odd)) == (True, False, [0, 25])
    paths = [frame_path("a.mp4", seconds) for seconds in (0, 10, 3 * 0.1, 1e6 + 0.5)]
    assert paths == ["a.mp4#t=0", "a.mp4#t=10", "a.mp4#t=0.3", "a.mp4#t=1000000.5"]
    assert without_time(paths[2]) == ("a.mp4", "#t=0.3")
    assert without_time("a.jpg#t=1") == ("a.jpg#t=1", "")
