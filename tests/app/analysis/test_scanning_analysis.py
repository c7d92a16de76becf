"""`analyze` on a model that scans. Its weights are random."""

import keras
import numpy as np
import pandas as pd
import pytest

from app import analyze
from app.analysis.scanning import variant_logits
from app.layers.head import Head
from app.layers.looks.first_look import FirstLook
from app.layers.scan.classifier import ScanningClassifier
from app.layers.scan.scanner import Scanner
from app.layers.scan.windows import ScanWindows, WindowPooling
from tests.parts import stacked_classifier
from tests.scanning import COLOURS, SHAPE, scanning_run, scene

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    layers, photos = keras.layers, keras.Input((None, None, 3))
    maps = [layers.Conv2D(4, size, size, "same")(photos / 255) for size in (8, 16)]
    reader = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 64), layers.Flatten()])
    context = stacked_classifier(
        SHAPE, layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(3)
    )
    return ScanningClassifier(
        *(reader, Head(layers.Dense(4)), FirstLook(SHAPE[:2])),
        Scanner(keras.Model(photos, maps), templates=3, count=5),
        ScanWindows(5, 2.0, 16, 8, (0.5, 0.7, 0.9)),
        WindowPooling(usual_score=-9, counts=True),
        context.replace(first_look=FirstLook(SHAPE[:2])),
    )


def test_each_variant_equals_the_model_without_that_part(model):
    photo = keras.ops.array(scene(0, COLOURS["red"])[0][None])
    found = variant_logits(model, model.look(photo))
    for name, changes in {
        "one zoom in place of 3": {"windows": ScanWindows(5, 2.0, 16, 8, [0.7])},
        "the scan's best window alone": {"windows": ScanWindows(1, 2.0, 16, 8, (0.5, 0.7, 0.9))},
        "without the first look": {"context": None},
    }.items():
        expected = model.replace(**changes).look(photo)["logits"]
        np.testing.assert_allclose(found[name], expected, atol=1e-4)
        assert not np.allclose(found[name], found["whole model"], atol=1e-2)


def test_analyze_pictures_the_windows_and_scores_each_part(model, tmp_path, undrawn_plots):
    run, _, data = scanning_run(tmp_path, model)
    analyze.main([str(run.folder)])
    assert [path.name for path in (run.folder / "analysis").glob("*.png")] == ["scan-windows.png"]
    parts = pd.read_csv(run.folder / "analysis/parts.csv")
    assert (len(parts), parts["variant"][0]) == (5, "whole model")
    assert {*zip(parts["protocol"], parts["images"], strict=True)} == {
        ("resolutions", len(data.rows("test")))
    }
