"""Which views of a run's images are stored, and each one's key.

A key covers the pixels, the random draws and any backdrop, but no name, label, split or position.
"""

import hashlib
import math
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from app.recipes import Recipe
from app.recipes.networks import Pretrained, trunk_of
from app.training.second_looks import BATCH
from pipelines.augment.transforms import DRAWS, has_clutter, seeded_draws
from pipelines.records.cache import cache_key
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import RecordSet
from pipelines.records.store import keys_of
from pipelines.settings import Augmentation
from pipelines.splits.folds import balanced_sample

_FEWEST_VIEWS = 2
_VIEWS, _EARLIER_VIEWS = (6000, 3), (15_000, 4)
"""The views wanted in all, and the most of one image. More gained nothing on validation images."""
_AUGMENTED = 12_000, 1 / 4
_SECOND_LOOKS = 1000, 1 / 20
"""So many training images get those, or that share of them if it is more."""


class Views(NamedTuple):
    """Each field has a value for each view of an image."""

    keys: np.ndarray
    positions: np.ndarray
    """Of its image, in the record set."""
    is_augmented: np.ndarray
    draws: np.ndarray
    backdrops: np.ndarray
    """The position of the image that is its clutter, or else its own."""

    @classmethod
    def plain(cls, records: RecordSet) -> Self:
        """Each image as it is."""
        name, positions = records.store.folder.name.encode(), np.arange(records.count)
        keys = keys_of(name + key for key in records.keys.tolist())
        draws = np.broadcast_to(np.float32(0), (records.count, DRAWS))
        return cls(keys, positions, np.zeros(records.count, bool), draws, positions)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(*(each[chosen] for each in self))


def training_views(recipe: Recipe, data: PreparedData) -> list[Views]:
    """Each has a view for every training image. The first shows the images as they are.

    In a large collection only some images are augmented. Each of the others is then replaced by
    one of those that has its class.
    """
    trunk, records = trunk_of(recipe.network), data.train
    assert isinstance(trunk, Pretrained)
    in_all, largest = _VIEWS if data.settings.rules.compact_features else _EARLIER_VIEWS
    usual = np.clip(math.ceil(in_all / records.count), _FEWEST_VIEWS, largest)
    count = min(trunk.views or int(usual), max(recipe.schedule.epochs, _FEWEST_VIEWS))
    most = records.count if trunk.views else _at_most(data, *_AUGMENTED)
    shown, places = np.unique(_stand_ins(records.rows, most), return_inverse=True)
    augmented = (_augmented(data, shown, recipe.augmentation, n) for n in range(1, count))
    return [Views.plain(records), *(views.only(places) for views in augmented)]


def second_look_count(data: PreparedData) -> int:
    """The head aims them, so every run computes its own."""
    return _at_most(data, *_SECOND_LOOKS)


def _at_most(data: PreparedData, images: int, share: float) -> int:
    count, is_limited = data.train.count, data.settings.rules.compact_features
    return min(max(images, int(share * count)), count) if is_limited else count


def _stand_ins(rows: pd.DataFrame, count: int) -> np.ndarray:
    """For each row, its own position if it is in a sample of `count`, or else one of its class."""
    labels, is_sampled = rows["label"].to_numpy(), balanced_sample(rows, count)
    positions = np.arange(len(rows))
    for members in pd.Series(labels).groupby(labels).indices.values():
        positions[members] = np.resize(members[is_sampled[members]], len(members))
    return positions


def _augmented(data: PreparedData, shown: np.ndarray, moves: Augmentation, number: int) -> Views:
    records = data.train
    if data.settings.rules.by_content:
        hashes = (hashlib.sha256(b"%d/" % number + key).digest() for key in records.keys[shown])
        draws = np.frombuffer(b"".join(hashes), "<u2").reshape(-1, 16)[:, :DRAWS] / np.float32(
            2**16
        )
        order = np.argsort(records.rows["digest"].to_numpy(str)[shown], kind="stable")
        backdrops = shown[np.roll(order, 1)[np.argsort(order)]]
    else:  # by batch, as up to format 4
        batches = np.split(shown, range(BATCH, len(shown), BATCH))
        seeded = [
            seeded_draws(np.array([number, at], "i4"), len(batch), data.shape[2], data.in_scenes)
            for at, batch in enumerate(batches)
        ]
        draws = np.pad(np.hstack(seeded).T, ((0, 0), (0, DRAWS - len(seeded[0]))))
        backdrops = np.concatenate([np.roll(batch, 1) for batch in batches])
    backdrops = np.where(has_clutter(moves, draws.T) & (not data.in_scenes), backdrops, shown)
    name = cache_key(records.store.folder.name, vars(moves)).encode()
    parts = zip(records.keys[shown], draws, records.keys[backdrops], strict=True)
    keys = keys_of(name + own + drawn.tobytes() + behind for own, drawn, behind in parts)
    return Views(keys, shown, np.ones(len(shown), bool), draws, backdrops)
