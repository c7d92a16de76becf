"""The compiled training step: the same on one device, several, or several machines."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from app.layers.base_conv import BaseConv
from app.layers.fusing import fused
from app.models import ImageClassifier
from app.recipes import Schedule
from app.training.bias_gradient import gradients_of
from app.training.fine_tuning import fast_frozen_normalization
from app.training.optimizers import Gradients, LossScale, Sgd, optimizer_for
from app.training.variables import checkpointed
from pipelines.examples import Batch


def summed_scores(
    logits: tf.Tensor,
    labels: tf.Tensor,
    smoothing: float = 0.0,
    class_weights: np.ndarray | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The batch's total cross-entropy, in float32, and its number of right answers."""
    logits, labels = tf.cast(logits, tf.float32), tf.cast(labels, tf.int64)
    spread = smoothing / logits.shape[-1]
    targets = tf.one_hot(labels, logits.shape[-1], 1.0 - smoothing + spread, spread)
    if class_weights is not None:
        targets *= tf.gather(class_weights.astype(np.float32), labels)[:, None]
    loss = -tf.reduce_sum(targets * tf.nn.log_softmax(logits))
    return loss, tf.reduce_sum(tf.cast(tf.argmax(logits, -1) == labels, tf.float32))


class TrainingStep:
    """Updates a model from batches that hold its `fields`.

    Make it under the same `tf.distribute` scope as the model; the model's dtype policy sets the
    precision. `one` is a single step, and `many` loops over that step without returning to Python:

        step = TrainingStep(model, Schedule(batch_size=128))
        loss, accuracy = step.one({"image": images, "label": labels}, tf.constant(1e-3))

    `schedule.batch_size` must be the true size of a batch over all workers. With `on_features`,
    a batch's `image` is the reader's output, and the reader does not train.
    """

    def __init__(
        self,
        model: ImageClassifier,
        schedule: Schedule,
        *,
        xla: bool = False,
        class_weights: np.ndarray | None = None,
        on_features: bool = False,
    ) -> None:
        self._strategy = tf.distribute.get_strategy()
        share = max(schedule.batch_size // self._strategy.num_replicas_in_sync, 1)
        self._look = model.from_features if on_features else fused(model, share).look
        target = model.locator.target if model.locator else None
        self._locator = model.locator if target else None
        self.fields = ("image", "label", *([target] if target else []))
        self._trained = model.head if on_features else model
        variables = checkpointed(model, on_features)
        learning = set(map(id, model.trainable_variables)) & set(map(id, variables))
        # Stored checkpoints have the optimizer's state in this order, on stored features too.
        self._weights = [each for each in checkpointed(model, False) if id(each) in learning]
        self._of_convolutions = {
            id(weight)
            for layer in model._flatten_layers()
            if isinstance(layer, BaseConv | keras.layers.Conv2D | keras.layers.DepthwiseConv2D)
            for weight in layer.weights
        }
        self._of_backbone = set(map(id, model.reader.weights))
        self._schedule = schedule
        self._class_weights = class_weights
        self._optimizer = optimizer_for(model, self._weights, schedule)
        in_float16 = model.head.classifier.compute_dtype == "float16"
        self._loss_scale = LossScale() if in_float16 else None
        self._xla = xla
        self.variables: list[keras.Variable | tf.Variable] = [
            *variables,
            *self._optimizer.variables,
            *(self._loss_scale.variables if self._loss_scale else ()),
        ]
        """All that a checkpoint must hold, batch statistics and dropout's seeds included."""
        self.one = tf.function(self._one, autograph=False)
        self.many = tf.function(self._many, autograph=False)

    def set_momentum(self, momentum: float) -> None:
        if isinstance(self._optimizer, Sgd):
            self._optimizer.momentum.assign(momentum)

    def _one(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        """Return the classifier's loss and accuracy on the global batch."""
        replicas = len(self._strategy.experimental_local_results(self._weights[0].value))
        shares = {name: self._share_out(batch[name], replicas) for name in self.fields}
        with fast_frozen_normalization(self._trained, xla=self._xla):
            scores = self._strategy.run(self._on_replica, (shares, rate))
        return self._strategy.experimental_local_results(scores)[0]

    def _many(self, batches: tf.data.Iterator, rates: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
        """Take a step at each rate, adding its scores to `totals`, until a loss is not finite."""

        def go_on(index: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
            return (index < tf.size(rates)) & tf.math.is_finite(totals[0])

        def step(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            scores = self._one(next(batches), rates[index])
            return index + 1, totals + tf.cast(scores, totals.dtype)

        return tf.while_loop(go_on, step, (0, totals), parallel_iterations=1)[1]

    def _share_out(self, batch: tf.Tensor, replicas: int) -> tf.Tensor:
        """Cut this worker's batch among its replicas. Shares may differ in size by one."""
        if replicas == 1:
            return batch
        size = batch.shape[0] or tf.shape(batch)[0]

        def share(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            index = context.replica_id_in_sync_group % replicas
            return batch[size * index // replicas : size * (index + 1) // replicas]

        return self._strategy.experimental_distribute_values_from_function(share)

    def _on_replica(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        differentiate, update = self._differentiate, self._update
        if self._xla:  # in two parts, because the exchange between replicas stays outside XLA
            differentiate = tf.function(differentiate, jit_compile=True, autograph=False)
            update = tf.function(update, jit_compile=True, autograph=False)
        results = differentiate(batch)
        if self._strategy.num_replicas_in_sync > 1:
            results = tf.distribute.get_replica_context().all_reduce("SUM", results)
        scores, *gradients = results
        update(gradients, rate)
        return scores

    def _differentiate(self, batch: Batch) -> Sequence[tf.Tensor]:
        """This replica's part of the scores and gradients. Parts add up to the global mean."""
        batch_size = self._schedule.batch_size
        weights = [weight.value for weight in self._weights]
        # TensorFlow would also watch the weights that Keras has frozen.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            outputs = self._look(batch["image"], training=True)
            total, right = summed_scores(
                outputs["logits"],
                batch["label"],
                self._schedule.label_smoothing,
                self._class_weights,
            )
            loss = total / batch_size
            for penalty in self._trained.losses:
                loss += tf.nn.scale_regularization_loss(tf.cast(penalty, tf.float32))
            objective = loss
            if locator := self._locator:
                errors = locator.error(outputs["estimates"], batch[self.fields[-1]])
                objective += tf.reduce_sum(errors) / batch_size
            if "locator_loss" in outputs:
                objective += tf.reduce_sum(outputs["locator_loss"]) / batch_size
            if self._loss_scale:
                objective *= self._loss_scale.factor
        gradients = gradients_of(tape, objective, weights, unconnected="zero")
        return [tf.stack([loss, right / batch_size]), *map(tf.convert_to_tensor, gradients)]

    def _update(self, gradients: Gradients, rate: tf.Tensor) -> None:
        factors = [
            (self._schedule.convolution_rate if id(each) in self._of_convolutions else 1.0)
            * (self._schedule.backbone_rate if id(each) in self._of_backbone else 1.0)
            for each in self._weights
        ]
        by_factor = {factor: rate * factor for factor in set(factors)}
        rates = [by_factor[factor] for factor in factors]

        def apply(gradients: Gradients) -> None:
            self._optimizer.apply(gradients, rates)
            for weight in self._weights:
                if weight.constraint is not None:
                    weight.assign(weight.constraint(weight))

        if self._loss_scale:
            self._loss_scale.apply_if_finite(gradients, apply)
        else:
            apply(gradients)
