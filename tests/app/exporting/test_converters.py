import sys

import keras
import numpy as np
import pytest

from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.inference import exports
from app.inference.predictor import Predictor
from app.models import Task, build_model
from app.recipes.networks import MaxoutNet, Sfcnn, Sicnn
from pipelines.errors import UserError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("network", "side"),
    [
        (Sfcnn(), 32),
        (Sfcnn(), 64),
        (Sicnn(widths=(4, 4), column_sizes=(3, 7)), 32),
        (MaxoutNet(widths=(2, 2, 2), dense_units=4, flip=True, initial_range=0.2), 12),
    ],
    ids=["sfcnn", "sfcnn with spectral kernels", "sicnn", "maxout"],
)
@pytest.mark.parametrize("format", CONVERTERS)
def test_the_file_matches_keras_beside_a_whole_saved_model(
    format, network, side, make_run, picture, tmp_path
):
    converter = CONVERTERS[format]
    for module in converter.modules:
        pytest.importorskip(module, reason=f"needs the `{converter.extra}` extra")
    keras.utils.set_random_seed(0)
    model = build_model(network, Task((side, side, 3), classes=4))
    export_run(make_run(tmp_path / "run", model=model), export_to=tmp_path / "out", format=format)

    version = exports.find_version(tmp_path / "out/run")
    images = np.stack([picture(seed, side, side) for seed in range(3)])
    expected = model(images).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3
    converted = converter.load((version / converter.file_name).read_bytes())
    np.testing.assert_allclose(converted(images)["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(Predictor(version).probabilities(images), expected, atol=1e-5)


def test_a_missing_extra_is_named_and_nothing_is_published(colours, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match=r"\.\[onnx\]"):
        export_run(colours, export_to=tmp_path, format="onnx")
    assert exports.models(tmp_path) == {}
