"""One model on its devices, trained an epoch at a time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from app.layers import Scout
from app.models import ImageClassifier
from app.recipes import Recipe, Schedule
from app.recipes.networks import Robust, backbone_of, stores_features
from app.training.building import working_copy
from app.training.cluster import Cluster
from app.training.devices import Execution
from app.training.epochs import EpochRunner
from app.training.known_classes import hold_known_classes
from app.training.pixels import Pixels
from app.training.pretraining import pretrained_scout
from app.training.ridge import balanced_weights
from app.training.rows import Rows
from app.training.second_looks import ONE_IN, second_look_batches
from app.training.step import TrainingStep, summed_scores
from app.training.stored_features import StoredFeatures
from app.training.variables import checkpointed, copy_values, restore, values_of
from pipelines.examples import Batch
from pipelines.records.prepared import PreparedData
from scaleproof.errors import UserError


def checked_batch_size(recipe: Recipe, data: PreparedData, cluster: Cluster) -> int:
    """The global batch: the recipe's, or all the images if there are fewer."""
    size = min(recipe.schedule.batch_size, data.train.count)
    if size < cluster.replicas:
        raise UserError(
            f"A batch of {size} cannot be shared among {cluster.replicas} devices. "
            "Raise --batch-size, or use fewer devices."
        )
    recipe.check_batch_size(cluster.replicas)
    return size


class Trainer:
    """Trains `model`, which stays a plain float32 model that anyone can save or evaluate.

    Mixed precision and replicas need a network built for them. Then a second copy takes the
    steps, and `model` receives its weights after each epoch.

    If the reader is frozen, the rest trains on its stored features, on one device and without
    XLA. `refitting` is a schedule that follows the recipe's epochs. It freezes the reader, and
    trains the head in float32. The logits of the `held` classes (a mask) do not change.
    """

    def __init__(
        self,
        model: ImageClassifier,
        recipe: Recipe,
        data: PreparedData,
        seed: int,
        execution: Execution,
        cluster: Cluster,
        refitting: Schedule | None = None,
        held: np.ndarray | None = None,
    ) -> None:
        size = checked_batch_size(recipe, data, cluster)
        self._schedule = schedule = replace(refitting or recipe.schedule, batch_size=size)
        self._first_epoch = recipe.schedule.epochs if refitting else 0
        self._on_features = bool(refitting) or stores_features(recipe.network)
        if self._on_features:
            execution = Execution("float32" if refitting else execution.precision, xla=False)
            cluster = Cluster(tf.distribute.get_strategy())
        self._model = self._working = model
        self._recipe, self._data, self._seed, self._cluster = recipe, data, seed, cluster
        self._boxes: list[np.ndarray] = []
        """Where the second looks were aimed, from which a resumed run cuts the same ones."""
        weights = balanced_weights(data.train.class_counts) if schedule.class_weights else None
        with cluster.strategy.scope():
            if execution.precision != "float32" or cluster.replicas > 1:
                self._working = working_copy(model, recipe, data, seed, execution.policy)
            if held is not None:
                hold_known_classes(self._working.head, held)
            self._step = TrainingStep(
                self._working,
                schedule if backbone_of(recipe.network) else replace(schedule, backbone_rate=1.0),
                xla=execution.xla,
                class_weights=weights,
                on_features=self._on_features,
            )
        self._runner = EpochRunner(self._step, schedule, cluster)
        self.inputs = (
            StoredFeatures(self._working.reader, recipe, data, size, seed)
            if self._on_features
            else Pixels(self._step.fields, cluster, recipe, data, size, seed)
        )
        signature = [tf.TensorSpec((None, *self.inputs.format.shape))]
        self._look = tf.function(self._looked, input_signature=signature, autograph=False)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        def inputs() -> tf.data.Dataset:
            if epoch == 0:
                self._pretrain_scout()
            second_looks = self._second_looks if self._takes_second_looks(epoch) else None
            return self.inputs.epoch(epoch, second_looks)

        title = f"Epoch {epoch + 1}/{self._recipe.total_epochs}"
        logs = self._runner.run(inputs, epoch - self._first_epoch, self.inputs.steps, title)
        self._publish()
        return logs

    def validate(self) -> dict[str, float]:
        """On stored features, by the first look alone: a second would run the backbone again."""
        scores = [
            summed_scores(self._look(tf.cast(batch["image"], "float32"))["logits"], batch["label"])
            for batch in self.inputs.validation()
        ]
        loss, accuracy = (np.sum(scores, axis=0) / self._data.validation.count).tolist()
        return {"val_loss": loss, "val_accuracy": accuracy}

    def held_out_logits(self) -> np.ndarray:
        """(1, validation images, classes), as `validate` judges them."""
        return self._logits(self.inputs.validation())[None]

    def state(self) -> list[np.ndarray]:
        return [*values_of(self._step.variables), *self._boxes]

    def restore(self, state: Sequence[np.ndarray], epochs_done: int) -> None:
        if self._model.looks_twice and state[0].ndim == 0:
            state = state[1:]  # up to format 4, the unit of `scale` was a variable
        count = len(self._step.variables)
        restore(self._step.variables, state[: max(count, len(state) - 1)])
        self._boxes = [boxes for boxes in state[count:] if boxes.any()]
        self._publish()

    def _logits(self, batches: Iterable[Batch]) -> np.ndarray:
        seen = (self._look(tf.cast(batch["image"], "float32")) for batch in batches)
        return np.concatenate([each["logits"] for each in seen])

    def _looked(self, inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        seen = (self._model.from_features if self._on_features else self._model.look)(inputs)
        return {name: seen[name] for name in seen.keys() & {"logits", "boxes"}}

    def _takes_second_looks(self, epoch: int) -> bool:
        network, locator = self._recipe.network, self._model.locator
        if not (isinstance(network, Robust) and network.train_on_second_looks and locator):
            return False
        return not locator.target and epoch >= math.ceil(self._schedule.epochs / ONE_IN)

    @cached_property
    def _second_looks(self) -> Rows:
        inputs, data = self.inputs, self._data
        if not self._boxes:
            first_looks = inputs.unaugmented(inputs.second_look_count)
            seen = (self._look(tf.cast(each["image"], "float32")) for each in first_looks)
            boxes = np.concatenate([each["boxes"][:, 0] for each in seen])
            self._boxes = [np.array(self._cluster.agree(boxes.tolist()), np.float32)]
        batches = second_look_batches(self._model, data, self._boxes[0], self._seed)
        return Rows.temporary(
            inputs.format, len(self._boxes[0]), batches, inputs.encode, "Second looks"
        )

    def _pretrain_scout(self) -> None:
        """Train it alone first, if the epochs are too short for it."""
        network, scout = self._recipe.network, self._working.locator
        if not (isinstance(network, Robust) and network.scout_images and isinstance(scout, Scout)):
            return
        in_epochs = self._schedule.epochs * self.inputs.steps * self._schedule.batch_size
        if (lacking := network.scout_images - in_epochs) > 0:
            values = pretrained_scout(
                scout, self._data, self._recipe.augmentation, lacking, self._seed
            )
            # GPUs round differently, and every worker must start from the same weights.
            agreed = self._cluster.agree([value.tolist() for value in values])
            restore(scout.variables, [np.array(value, np.float32) for value in agreed])

    def _publish(self) -> None:
        if self._working is not self._model:
            models = (self._working, self._model)
            copy_values(*(checkpointed(model, self._on_features) for model in models))
