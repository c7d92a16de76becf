"""Laying out each data set as class folders. A folder that is there already is kept."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.images.flatten import as_image

Files = Iterable[tuple[Path, Path | Image.Image]]
"""Each file's place in the folder, and the file to copy or the image to save."""

_IMAGES_OF_A_SAMPLE = 2000


def laid_out(folder: Path, files: Callable[[], Files]) -> Path:
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}")
        shutil.rmtree(draft, ignore_errors=True)
        for place, content in files():
            (path := draft / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(content, path) if isinstance(content, Path) else content.save(path)
        draft.rename(folder)
    return folder


def crops(data: Path) -> Files:
    """Each box with no margin, in its photo's split. A name begins with its photo's."""
    source = open_source(DataSettings(str(data)))
    for row in source.examples.itertuples():
        photo, _, number = row.source.rpartition("#")
        crop = as_image(source.load(row.Index, 3)).crop(tuple(map(round, row.box)))
        name = f"{Path(photo).stem}-{number}.png"
        yield Path(row.split, source.class_names[row.label], name), crop


def sample(arrays: Path) -> Files:
    """The first training images of each class in an `.npz` file."""
    stored = np.load(arrays)
    images, labels = stored["x_train"], stored["y_train"].ravel()
    for label in (classes := np.unique(labels)):
        for row in np.flatnonzero(labels == label)[: _IMAGES_OF_A_SAMPLE // len(classes)]:
            yield Path(str(label), f"{row}.png"), Image.fromarray(images[row])


def shuffled(photos: Path, seed: int) -> dict[str, list[Path]]:
    """Each class's files, in random order."""
    random = np.random.default_rng(seed)
    classes = sorted(each for each in photos.iterdir() if each.is_dir())
    return {each.name: [*random.permutation(sorted(each.iterdir()))] for each in classes}


def copies(by_class: dict[str, list[Path]], part: slice, split: str = "") -> Iterator[tuple]:
    """That part of each class."""
    for name, files in by_class.items():
        yield from ((Path(split, name, file.name), file) for file in files[part])
