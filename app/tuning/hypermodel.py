"""The search space and its objective, as KerasTuner takes them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import keras
import keras_tuner as kt

from app import training
from app.evaluation.scoring.runner import mean_accuracy
from app.recipes import Recipe
from app.recipes.settings import Precision
from app.tuning.settings import Narrowing
from app.tuning.spaces import space_for
from pipelines.records.prepared import PreparedData

OBJECTIVE = kt.Objective("score", "max")
"""Mean accuracy over the scaled copies of the validation split."""


class ScaleHyperModel(kt.HyperModel):
    """A recipe's network, trained as `train` does it and scored on scaled validation images.

    It brings its own data, so `search` takes none. The hyperparameters' defaults are the recipe's
    own values, where `narrowing` allows them.
    """

    def __init__(
        self,
        recipe: Recipe,
        data: PreparedData,
        narrowing: Narrowing | None = None,
        *,
        protocol: str | None = None,
        seed: int = 0,
        precision: Precision | Literal["auto"] = "auto",
    ) -> None:
        super().__init__(name=recipe.name)
        training.join_cluster()
        self.space = space_for(recipe, data.shape, narrowing or Narrowing())
        self._data, self._seed, self._precision = data, seed, precision
        self._protocol = protocol or data.source.unit.default_protocol

    def declare_hyperparameters(self, hp: kt.HyperParameters) -> None:
        for each in self.space.dimensions:
            own, choices = self.space.baseline.get(each.name), list(each.choices)
            parent, among = each.only_if or (None, ())
            hp.Choice(each.name, choices, None, own if own in choices else None, parent, [*among])

    def recipe_for(self, hp: kt.HyperParameters) -> Recipe:
        """The recipe that `hp` stands for, such as the best one to give to `workflow.train`."""
        self.declare_hyperparameters(hp)
        return self.space.recipe_for(hp.values)

    def build(self, hp: kt.HyperParameters) -> keras.Model:
        return training.new_model(self.recipe_for(hp), self._data, self._seed)

    def fit(
        self,
        hp: kt.HyperParameters,
        model: keras.Model,
        *,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        epochs: int | None = None,
        initial_epoch: int = 0,
        checkpoint_folder: Path | None = None,
        verbose: object = None,
    ) -> dict[str, float]:
        """Train for `epochs`, or the recipe's, and return the `score` and the steps' `seconds`.

        A Hyperband trial pauses within the recipe's schedule, so that a promotion carries it on.
        One that diverges or runs out of memory raises KerasTuner's `FailedTrialError`.
        """
        recipe = self.recipe_for(hp)
        cap = self.space.narrowing.max_parameters
        if cap and model.count_params() > cap:
            raise kt.errors.FailedTrialError(f"{model.count_params():,} parameters exceed {cap:,}.")
        if epochs and ("tuner/epochs" not in hp or epochs > recipe.schedule.epochs):
            recipe = replace(recipe, schedule=replace(recipe.schedule, epochs=epochs))
        try:
            history = training.fit(
                model,
                recipe,
                self._data,
                seed=self._seed,
                precision=self._precision,
                callbacks=callbacks,
                start_epoch=initial_epoch,
                stop_epoch=epochs,
                checkpoint_folder=checkpoint_folder,
            )
            with training.out_of_memory_explained():
                score = mean_accuracy(model, self._data, self._protocol)
        except (training.DivergedError, training.OutOfMemoryError) as error:
            raise kt.errors.FailedTrialError(str(error)) from error
        return {OBJECTIVE.name: score, "seconds": sum(row["seconds"] for row in history)}
