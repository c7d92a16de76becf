"""How much of the bare step's speed is left when `train` feeds it from TFRecords."""

import dataclasses
import os
import statistics
import tempfile
import time
from pathlib import Path

import tensorflow as tf

from app.recipes import PRESETS
from app.training import TrainingStep, new_model
from app.training.cluster import join_cluster
from app.training.devices import Execution
from app.training.trainer import Trainer
from app.workflow import prepare_data
from benchmarks.cases import Case
from benchmarks.data import save_arrays
from pipelines.settings import DataSettings

IMAGES = 5000


def measure(batch_size: int, rounds: int) -> dict[str, float]:
    """Epochs of SFCNN, as `history.csv` times them, take turns with as many bare steps."""
    preset = PRESETS["sfcnn"]
    schedule = dataclasses.replace(preset.schedule, batch_size=batch_size, epochs=rounds)
    recipe = dataclasses.replace(preset, schedule=schedule)
    images, labels = (tf.constant(array) for array in Case("sfcnn", "train", batch_size).batch())
    batch = {"image": tf.cast(images, "float32"), "label": labels}
    one_batch = iter(tf.data.Dataset.from_tensors(batch).repeat())
    totals = tf.zeros(2, tf.float64)
    fed, bare = [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SCALEPROOF_CACHE"] = folder
        data = prepare_data(recipe, DataSettings(str(save_arrays(Path(folder, "x.npz"), IMAGES))))
        execution = Execution("float32", xla=False)
        trainer = Trainer(new_model(recipe, data), recipe, data, 0, execution, join_cluster())
        step = TrainingStep(new_model(recipe, data), schedule)
        steps = data.train.count // batch_size
        # The same compiled loop, so that the bare step pays for no call from Python.
        take_steps = step.many.get_concrete_function(one_batch, tf.TensorSpec([None]), totals)
        take_steps(one_batch, tf.zeros(1), totals)
        for epoch in range(rounds):
            fed.append(trainer.train_epoch(epoch)["images_per_second"])
            started = time.perf_counter()
            take_steps(one_batch, tf.fill([steps], 1e-4), totals).numpy()
            bare.append(steps * batch_size / (time.perf_counter() - started))
    from_records, alone = statistics.median(fed), statistics.median(bare)
    return {
        "batch": batch_size,
        "from_records": round(from_records),
        "bare_step": round(alone),
        "share": round(from_records / alone, 2),
    }
