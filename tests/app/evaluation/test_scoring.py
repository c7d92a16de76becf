import logging.handlers
import re
import warnings
from html import unescape

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app.evaluation.run_scores import score_run
from app.evaluation.scoring.runner import mean_accuracy
from pipelines.records.batches import ordered_batches
from tests.parts import stacked_classifier

NAMES = ("=1+1", "<b>", "$\\x$", "007", "NA", "猫", "_x")


def read(path):
    return pd.read_csv(path, dtype={"scale": str, "class": str}, keep_default_na=False)


@pytest.fixture(scope="module")
def scored(tmp_path_factory, make_run):
    """Uneven classes with awkward names, and a model that is right on some images and scales."""
    folder = tmp_path_factory.mktemp("scored")
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(7), [200, 40, 40, 40, 40, 40, 40])
    patterns = np.kron(random.uniform(0, 120, (7, 4, 4)), np.ones((4, 4)))
    images = (patterns[labels] + random.uniform(0, 120, (len(labels), 16, 16))).astype(np.uint8)
    np.savez(folder / "data.npz", x_train=images, y_train=labels)

    dense = keras.layers.Dense(7)
    model = stacked_classifier((16, 16, 1), keras.layers.Flatten(), dense)
    means = patterns.reshape(7, -1) + 60
    dense.set_weights([means.T / 1e5, -(means**2).sum(axis=1) / 2e5])  # the nearest mean

    run, _, data = make_run(
        folder / "_<i>$\\y$", folder / "data.npz", model, (16, 16, 1), class_names=NAMES
    )
    noise = logging.handlers.BufferingHandler(100)
    logging.getLogger("matplotlib").addHandler(noise)
    with warnings.catch_warnings(action="error", category=UserWarning):
        table = score_run(run, model, data, ("seven-scales", "center-crops")).scales
    logging.getLogger("matplotlib").removeHandler(noise)
    assert not [record for record in noise.buffer if record.levelno >= logging.WARNING]
    return run, model, data, table


def test_the_files_have_the_documented_columns(scored):
    run, _, _, table = scored
    headers = {
        "scales": "protocol,scale,images,accuracy,accuracy_low,accuracy_high,precision,recall",
        "classes": "protocol,class,images,sensitivity,specificity",
        "predictions": "protocol,scale,source,true_class,predicted_class,probability",
    }
    for name, header in headers.items():
        assert ",".join(read(run.folder / f"{name}.csv")) == header
    written = read(run.scales_path)
    assert " ".join(written["scale"]) == "150 140 120 100 80 60 50 all 100 114 133 all"
    np.testing.assert_allclose(written["accuracy"], table["accuracy"])


def test_predictions_and_accuracy_are_those_of_the_plain_model(scored):
    run, model, data, table = scored
    predictions = read(run.folder / "predictions.csv").query("protocol == 'seven-scales'")
    accuracy = table.query("protocol == 'seven-scales'").set_index("scale")["accuracy"]
    record_sets = data.scaled("test", "seven-scales")
    for scale, records in record_sets.items():
        (batch,) = ordered_batches(records, records.count).as_numpy_iterator()
        expected = np.asarray(model(batch["image"].astype("float32")))
        rows = predictions[predictions["scale"] == str(scale)]
        assert rows["source"].tolist() == [source.decode() for source in batch["source"]]
        named = rows["predicted_class"].str.removeprefix("'")
        assert named.tolist() == [NAMES[label] for label in expected.argmax(axis=1)]
        # Logits near 40 sum 256 terms in float32, in an order that differs between kernels.
        np.testing.assert_allclose(rows["probability"], expected.max(axis=1), atol=1e-4)
        assert accuracy[scale] == np.mean(expected.argmax(axis=1) == batch["label"])
    assert accuracy[50] < accuracy["all"] < accuracy[100]


def test_a_search_scores_every_scale_of_the_validation_images(scored):
    _, model, data, *_ = scored
    sets = data.scaled("validation", "seven-scales").values()
    batches = [next(ordered_batches(each, each.count).as_numpy_iterator()) for each in sets]
    right = [np.argmax(model(b["image"].astype("float32")), 1) == b["label"] for b in batches]
    assert 0 < np.mean(right) < 1
    assert mean_accuracy(model, data, "seven-scales") == pytest.approx(np.mean(right))


def test_names_stay_text(scored):
    run = scored[0]
    assert read(run.folder / "classes.csv")["class"][:7].tolist() == ["'=1+1", *NAMES[1:]]
    page = run.report_path.read_text(encoding="utf-8")
    assert "<bdi><b>" not in page
    assert "_<i>" not in page
    assert {unescape(text) for text in re.findall("<bdi>(.*?)</bdi>", page)} >= set(NAMES)


def test_the_report_stands_alone_and_its_plots_are_saved(scored):
    run, _, _, table = scored
    page = run.report_path.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+:?)', page)) == {"data:"}
    assert "Accuracy stays within 2 points of its best" in page
    assert "Balanced accuracy, unscaled" in page
    assert all(f"{share:.1%}" in page for share in (*table["accuracy"], *table["recall"]))
    plots = ("accuracy", "confusion", "samples", "flips")
    for name in ("training", *(f"seven-scales-{plot}" for plot in plots), "center-crops-accuracy"):
        with Image.open(run.folder / f"{name}.png") as picture:
            assert np.asarray(picture.convert("L")).std() > 5
