"""The race of scaled filters against scaled windows compares like with like."""

import numpy as np
import pytest

from app.models import Task
from app.recipes import preset
from benchmarks.one_size import rivals

TASK = Task((16, 16, 1), 3, np.full((16, 16, 1), 128, "float32"), np.full(1, 64, "float32"))
IMAGES = np.random.default_rng(0).integers(256, size=(2, 16, 16, 1)).astype("float32")


@pytest.mark.parametrize("design", ["filters-mean", "windows-mean"])
def test_the_middle_column_is_the_network_of_one_column(design, monkeypatch):
    one, pooled = (
        rivals.build(name, preset("sicnn-pooled").network, TASK) for name in ("one-column", design)
    )
    one.head.classifier.kernel.assign(np.random.default_rng(1).normal(size=(128, 3)))
    for name in ("reader", "head"):
        getattr(pooled, name).set_weights(getattr(one, name).get_weights())
    expected = one(IMAGES).numpy()
    assert np.abs(pooled(IMAGES) - expected).max() > 1e-3
    monkeypatch.setattr(rivals.ops, "mean", lambda columns, axis: columns[:, 2])
    np.testing.assert_allclose(pooled(IMAGES), expected, atol=1e-4)
