"""Checking a resume against the unbroken training whose checkpoint it takes."""

import shutil
from contextlib import contextmanager

import keras
import numpy as np
import pytest

from app.training import fit, new_model
from app.training.checkpoints import Checkpoint


@contextmanager
def copied_as_killed(run, killed, epochs_done):
    """Copy the folder `run` to `killed`, as a kill after so many epochs would leave it."""
    save = Checkpoint.save

    def save_and_copy(checkpoint, place):
        save(checkpoint, place)
        if len(checkpoint.history) == epochs_done:
            shutil.copytree(run, killed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_copy)
        yield


def assert_resumes_exactly(recipe, data, epochs_done, folder, **options):
    """Returns the unbroken training's model and history."""

    def keep_checkpoint(epoch, _):
        if epoch == epochs_done:
            shutil.copytree(folder / "live", folder / "kept")

    keeper = [keras.callbacks.LambdaCallback(on_epoch_begin=keep_checkpoint)]
    model = new_model(recipe, data)
    history = fit(
        model, recipe, data, callbacks=keeper, checkpoint_folder=folder / "live", **options
    )
    resumed = new_model(recipe, data)
    rows = fit(resumed, recipe, data, checkpoint_folder=folder / "kept", **options)
    assert rows[:epochs_done] == history[:epochs_done]  # with their very seconds
    np.testing.assert_equal(resumed.get_weights(), model.get_weights())
    return model, history
