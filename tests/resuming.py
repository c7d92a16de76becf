"""Checking a resume against the unbroken training whose checkpoint it takes."""

import shutil

import keras
import numpy as np

from app.training import fit, new_model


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
