"""A training's history as TensorBoard's event files."""

import logging
import time
from pathlib import Path

import tensorflow as tf
from tensorflow.core.util.event_pb2 import Event

from app.training.checkpoints import History

_FILE = "events.out.tfevents.scaleproof"

_log = logging.getLogger(__name__)


def write_events(history: History, folder: Path) -> None:
    """Write every epoch so far, under the names that Keras's own callback uses.

    Writing them all means that no resume can repeat or lose one. Each file is overwritten in place
    and its earlier records keep their lengths, so a running TensorBoard's offset stays valid.
    """
    try:
        for split in ("train", "validation"):
            (folder / split).mkdir(parents=True, exist_ok=True)
            with tf.io.TFRecordWriter(str((folder / split / _FILE).absolute())) as file:
                for event in _events(history, validation=split == "validation"):
                    file.write(event.SerializeToString())
    except (OSError, tf.errors.OpError) as error:  # no reason to stop the training
        _log.warning("Cannot write TensorBoard's files in %s: %s", folder, error)


def _events(history: History, *, validation: bool) -> list[Event]:
    clock = time.time() - sum(row["seconds"] for row in history)
    events = [Event(wall_time=clock, file_version="brain.Event:2")]
    for row in history:
        clock += row["seconds"]
        events.append(event := Event(wall_time=clock, step=int(row["epoch"])))
        for name, value in row.items():
            if name != "epoch" and name.startswith("val_") == validation:
                tag = f"epoch_{name.removeprefix('val_')}"
                event.summary.value.add(tag=tag, simple_value=value)
    return events
