"""Training in two stages: the canonical column alone, then all the columns."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from app.models import ImageClassifier
from app.models.sicnn import grow, shrink
from app.recipes import Recipe
from app.recipes.networks import Sicnn
from app.training.building import build, copy_statistics
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.training.trainer import Trainer
from app.training.variables import Variables, restore, values_of
from pipelines.records.prepared import PreparedData

_log = logging.getLogger(__name__)


class IncrementalTrainer:
    """Trains `model` as `Trainer` does. In the first stage, its classifier reads one column."""

    def __init__(
        self,
        model: ImageClassifier,
        recipe: Recipe,
        data: PreparedData,
        seed: int,
        execution: Execution,
        cluster: Cluster,
    ) -> None:
        assert recipe.incremental
        assert isinstance(recipe.network, Sicnn)
        self._model, self._recipe, self._network = model, recipe, recipe.network
        self._context = (data, seed, execution, cluster)
        self._alone = recipe.incremental.stages(recipe.schedule.epochs)[0]
        self._single_recipe = replace(recipe, network=recipe.network.canonical_column())
        self._single = build(self._single_recipe, data, seed)
        copy_statistics(model, self._single, recipe)
        shrink(model, self._single, self._network)
        self._epoch = 0

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self._epoch = epoch
        if epoch == self._alone:
            _log.info("Going on with all %d columns.", len(self._network.columns))
        logs = self._stage().train_epoch(epoch)
        if epoch < self._alone:
            grow(self._model, self._single, self._network)
        return logs

    def validate(self) -> dict[str, float]:
        return self._stage().validate()

    def state(self) -> list[np.ndarray]:
        """Between the stages only the weights count, so any trained column can stand there."""
        if self._epoch + 1 == self._alone:
            return values_of(self._single.variables)
        return [*values_of(self._frozen()), *self._stage().state()]

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        self._epoch = epochs_done - 1
        if epochs_done == self._alone:
            restore(self._single.variables, state)
        else:
            restore(frozen := self._frozen(), state[: len(frozen)])
            self._stage().restore(state[len(frozen) :], epochs_done)
        if epochs_done <= self._alone:
            grow(self._model, self._single, self._network)

    def _frozen(self) -> Variables:
        """What a stage that trains only the classifier leaves out of its own state."""
        return (
            self._model.variables if self._recipe.refitting and self._epoch >= self._alone else []
        )

    def _stage(self) -> Trainer:
        return self._first if self._epoch < self._alone else self._second

    @cached_property
    def _first(self) -> Trainer:
        return Trainer(self._single, self._single_recipe, *self._context)

    @cached_property
    def _second(self) -> Trainer:
        vars(self).pop("_first", None)  # it holds a copy of the training images
        return Trainer(self._model, self._recipe, *self._context, self._recipe.refitting)
