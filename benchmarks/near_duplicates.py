"""Both errors of the search for near duplicates: copies that it misses, and strangers it joins.

python -m benchmarks.near_duplicates --photos flowers/ --others mnist.npz kth-tips/
"""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from app.console import command, parse, print_table
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.splits.near_duplicates import near_families
from pipelines.splits.signatures import as_array, signatures_of

_MOST_IMAGES, _COPIES, _TRACKS = 5000, 200, 60
Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def recompressed(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def cut(image: Image.Image, random: np.random.Generator, share: float) -> Image.Image:
    """Lose `share` of the width and of the height, from sides drawn at random."""
    left, top = random.uniform(0, share, 2) * image.size
    box = (left, top, left + (1 - share) * image.width, top + (1 - share) * image.height)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


CHANGES: dict[str, Change] = {
    "JPEG quality 30": lambda image, _: recompressed(image, 30),
    "Half size, quality 75": lambda image, _: recompressed(image.reduce(2), 75),
    "30% brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.3),
    "3% cut off": lambda image, random: cut(image, random, 0.03),
    "8% cut off": lambda image, random: cut(image, random, 0.08),
    "Turned by 3 degrees": lambda image, _: image.rotate(3, Image.Resampling.BILINEAR),
    "Mirrored, quality 75": lambda image, _: recompressed(ImageOps.mirror(image), 75),
}


def track(image: Image.Image, random: np.random.Generator) -> Iterator[Image.Image]:
    """Thirty noisy frames that grow from 30 to 90 pixels, each cut a little differently."""
    for side in np.geomspace(30, 90, 30).astype(int):
        frame = cut(image, random, random.uniform(0.05, 0.15)).resize((side, side))
        pixels = np.asarray(frame) * random.uniform(0.8, 1.1)
        yield Image.fromarray(np.uint8(random.normal(pixels, 4).clip(0, 255)))


def arrow(random: np.random.Generator, turn: int) -> Image.Image:
    image = Image.new("L", (120, 120), int(random.integers(70)))
    y, thickness = 60 + random.integers(-10, 11), random.integers(5, 12)
    shaft = [(65, y + thickness), (20, y + thickness), (20, y - thickness), (65, y - thickness)]
    outline = [*shaft, (65, y - 28), (102, y), (65, y + 28)]
    ImageDraw.Draw(image).polygon(outline, int(random.integers(150, 256)))
    return image.rotate(turn + random.uniform(-10, 10)).resize((24, 24))


def noise_frame(random: np.random.Generator) -> Image.Image:
    return Image.fromarray(np.uint8(random.normal(90, 12, (36, 64))))


def families(images: Iterable[Image.Image], *, in_order: bool = False) -> np.ndarray:
    found = as_array(signatures_of(np.atleast_3d(np.asarray(image)) for image in images))
    places = np.arange(len(found)) * (1 if in_order else 1000)
    return near_families(found, np.full(len(found), -1), places)[0]


def images_of(data: str) -> tuple[str, list[Image.Image]]:
    source = open_source(DataSettings(data))
    rows = source.examples.drop_duplicates("digest").index[:_MOST_IMAGES]
    loaded = (np.squeeze(source.load(row, source.channels)) for row in rows)
    return source.name, [Image.fromarray(pixels) for pixels in loaded]


def both_errors(name: str, images: list[Image.Image]) -> dict[str, object]:
    """The images that are joined as they stand, then the planted copies that are found."""
    random, own = np.random.default_rng(0), families(images, in_order=True)
    sizes = np.bincount(own)
    row = {"data": name, "images": len(images), "joined": f"{np.mean(sizes[own] > 1):.1%}"}
    row["largest family"] = sizes.max()
    chosen = random.choice(len(images), _COPIES, replace=False)
    for title, change in CHANGES.items():
        found = families([*images, *(change(images[at], random) for at in chosen)])
        row[title] = f"{np.mean(found[chosen] == found[-_COPIES:]):.0%}"
    return row


def tracks(images: list[Image.Image], *, in_order: bool) -> dict[str, object]:
    random = np.random.default_rng(0)
    chosen = random.choice(len(images), _TRACKS, replace=False)
    frames = (frame for at in chosen for frame in track(images[at], random))
    found = families(frames, in_order=in_order).reshape(_TRACKS, -1)
    mains = [np.bincount(own).argmax() for own in found]
    return {
        "file names": "in order" if in_order else "random",
        "frames with their track": f"{np.mean(mains == found.T):.1%}",
        "tracks kept apart": f"{len(set(mains))} of {_TRACKS}",
    }


@dataclass(frozen=True)
class Flags:
    photos: str
    """Photos, as `--data` takes them, from which video tracks are also made."""
    others: tuple[str, ...] = ()


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.near_duplicates")
    sets, random = dict(map(images_of, (flags.photos, *flags.others))), np.random.default_rng(0)
    photos = next(iter(sets.values()))
    sets["drawn arrows"] = [arrow(random, 90 * (number // 200)) for number in range(800)]
    sets["noise frames"] = [noise_frame(random) for _ in range(600)]
    rows = [both_errors(name, images) for name, images in sets.items()]
    print_table(pd.DataFrame(rows), "Images joined to another, and planted copies found")
    print_table(pd.DataFrame(tracks(photos, in_order=each) for each in (True, False)), "Tracks")


if __name__ == "__main__":
    main()
