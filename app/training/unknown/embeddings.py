"""Embeddings of a run's examples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd
import tensorflow as tf

from app.inference.trained import from_model
from app.models import ImageClassifier
from app.runs import Manifest
from app.training.building import build
from app.training.devices import choose_execution, find_hardware
from app.training.second_looks import BATCH
from app.training.stored_features import StoredFeatures
from pipelines.records.prepared import PreparedData, Selection
from pipelines.sources.source import SPLITS
from pipelines.views.protocols import PROTOCOLS, View
from pipelines.views.rendering import originals, prefetched
from scaleproof.inference.classifier import Classifier
from scaleproof.progress import track

_MOST_VIEWS = 300
"""Of one split, since each runs the whole model."""


@dataclass(frozen=True)
class BackboneEmbeddings:
    """The first look at every example, by the backbone as it was before it met these labels."""

    rows: pd.DataFrame
    vectors: np.ndarray
    stored: StoredFeatures
    are_the_models: bool
    """The trained model's reader is that backbone, and reads a first look."""

    @classmethod
    def of(cls, model: ImageClassifier, manifest: Manifest, data: PreparedData) -> Self:
        """Features that training has stored are read back."""
        recipe, seed = manifest.recipe, manifest.seed
        policy = choose_execution(find_hardware(), recipe.hints, manifest.precision).policy
        fresh = build(recipe, data, seed, policy)
        weights = zip(fresh.reader.weights, model.reader.weights, strict=True)
        is_same = all(np.array_equal(ours.numpy(), theirs.numpy()) for ours, theirs in weights)
        stored = StoredFeatures(fresh.reader, recipe, data, BATCH, seed)
        vectors = [fresh.embed(tf.convert_to_tensor(each)) for each in _read(stored, "image")]
        rows = pd.concat([data.shuffled_train, data.rows("validation"), data.rows("test")])
        return cls(rows, np.concatenate(vectors), stored, is_same and model.closer_share < 1)

    def histograms(self) -> np.ndarray:
        """Each example's histograms of oriented gradients."""
        return np.concatenate([*_read(self.stored, "histograms")])

    def at(self, rows: pd.DataFrame) -> np.ndarray:
        return self.vectors[self.rows.index.get_indexer(rows.index)]


def _read(stored: StoredFeatures, field: str) -> Iterator[np.ndarray]:
    return (batch[field] for split in SPLITS for batch in stored.rows(split).in_order(BATCH))


class Embedder:
    """The trained model's `embedding`, for examples as the protocols show them."""

    def __init__(self, model: ImageClassifier, data: PreparedData) -> None:
        def embedding(model: ImageClassifier, images: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"embedding": model.look(images)["embedding"]}

        self._data = data
        self._model: Classifier = from_model("", model, data.class_names, data.fit, embedding)

    def unscaled(self, rows: pd.DataFrame) -> np.ndarray:
        return self._shown(rows, np.ones(len(rows), bool), [View()])

    def scaled(
        self, split: Selection, among: pd.Index, protocols: Sequence[str]
    ) -> Iterator[tuple[pd.Index, np.ndarray]]:
        """Examples, once for each of their scaled copies, and those copies' embeddings.

        If there are too many, the examples take turns at the scales.
        """
        protocols = [name for name in protocols if PROTOCOLS[name].scales != (100,)]
        for name in protocols:
            rows = self._data.rows(split, name)
            places = np.flatnonzero(rows.index.isin(among))
            views = [view for view in PROTOCOLS[name].views if view.scale != 100]
            stride = math.ceil(len(places) * len(views) * len(protocols) / _MOST_VIEWS)
            for turn in range(min(stride, len(views), len(places))):
                chosen = np.isin(np.arange(len(rows)), places[turn::stride])
                own = views[turn::stride]
                yield rows.index[chosen].repeat(len(own)), self._shown(rows, chosen, own)

    def _shown(self, rows: pd.DataFrame, chosen: np.ndarray, views: Sequence[View]) -> np.ndarray:
        data, model, parts = self._data, self._model, []
        copies = originals(data.source, rows, chosen, data.shape, data.fit, views)
        images = (model.fitted(image) for own in copies for image in own)
        batches = prefetched(iter(lambda: list(islice(images, model.batch_size)), []))
        with track("Setting the threshold for unknown", chosen.sum() * len(views)) as advance:
            for batch in batches:
                parts.append(model.outputs(batch)["embedding"])
                advance(len(batch))
        return np.concatenate(parts)
