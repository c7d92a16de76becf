from dataclasses import replace

import keras_tuner as kt
import numpy as np
import pytest
import tensorflow as tf

from app.recipes import preset
from app.training.trainer import Trainer
from app.tuning.hypermodel import OBJECTIVE, ScaleHyperModel
from app.tuning.oracle import EPOCHS, NUMBER
from app.tuning.settings import Narrowing
from app.tuning.worker import run_trial
from app.workflow import prepare_data
from pipelines.records.batches import ordered_batches
from pipelines.settings import DataSettings

pytestmark = pytest.mark.slow


def short(name, epochs):
    recipe = preset(name)
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs, batch_size=12))


@pytest.fixture(scope="module")
def data(tiny_npz):
    # No other test splits so, which leaves this folder of records to these tests.
    return prepare_data(preset("sfcnn"), DataSettings(str(tiny_npz), split_seed=404))


def test_it_works_in_a_users_own_script_and_scores_only_validation_images(data, tmp_path):
    narrowing = Narrowing(try_factors=(4, 1), try_stacks=(1,), try_filters=(2,))
    hypermodel = ScaleHyperModel(short("sfcnn", 1), data, narrowing)
    tuner = kt.RandomSearch(hypermodel, OBJECTIVE, max_trials=1, seed=1, directory=tmp_path)
    tuner.search(verbose=0)

    (trial,), (model,) = tuner.oracle.get_best_trials(), tuner.get_best_models()
    copies = [
        next(iter(ordered_batches(each, 100)))
        for each in data.scaled("validation", "seven-scales").values()
    ]
    images, labels = (np.concatenate([each[key] for each in copies]) for key in ("image", "label"))
    assert trial.score == pytest.approx(np.mean(np.argmax(model(images), 1) == labels))
    assert hypermodel.recipe_for(trial.hyperparameters).network.factors in [(4,), (1,)]
    assert {split for split, _ in data._scaled} == {"validation"}


def test_it_works_under_kerastuners_hyperband(data, tmp_path):
    narrowing = Narrowing(try_learning_rate=(1e-3, 2e-3))
    hypermodel = ScaleHyperModel(short("lenet5", 2), data, narrowing)
    tuner = kt.Hyperband(hypermodel, OBJECTIVE, max_epochs=2, factor=2, seed=1, directory=tmp_path)
    tuner.search(verbose=0)
    trials = tuner.oracle.trials.values()
    assert {trial.status for trial in trials} == {"COMPLETED"}
    assert [trial.hyperparameters["tuner/epochs"] for trial in trials] == [1, 1, 2]


def test_the_default_hyperparameters_are_the_papers_and_the_cap_holds(data):
    hypermodel = ScaleHyperModel(preset("sfcnn"), data, Narrowing(max_parameters=95_000))
    hp = kt.HyperParameters()
    model = hypermodel.build(hp)
    assert [kernel.shape[0] for kernel in model.reader.get_layer("pyramid").kernels] == [22, 15, 3]
    with pytest.raises(kt.errors.FailedTrialError, match="exceed 95,000"):
        hypermodel.fit(hp, model)


def ask(hypermodel, epochs):
    return hypermodel.space.baseline | {EPOCHS: epochs, NUMBER: 1}


def test_a_promoted_trial_carries_on_from_its_checkpoint(data, tmp_path, monkeypatch):
    trained, train_epoch = [], Trainer.train_epoch
    monkeypatch.setattr(Trainer, "train_epoch", lambda *a: trained.append(a[1]) or train_epoch(*a))
    hypermodel = ScaleHyperModel(short("lenet5", 3), data)
    for epochs in (1, 3):
        assert "score" in run_trial(hypermodel, ask(hypermodel, epochs), tmp_path)
    assert trained == [0, 1, 2]
    assert not list(tmp_path.iterdir())


def test_a_trial_that_runs_out_of_memory_is_answered_as_failed(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", lambda *_, **__: tf.ones((2**28, 2**28)))
    hypermodel = ScaleHyperModel(short("lenet5", 1), data)
    answer = run_trial(hypermodel, ask(hypermodel, 1), tmp_path)
    assert answer == {"message": "Training ran out of memory."}
