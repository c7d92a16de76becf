import numpy as np
import pytest

from benchmarks import mnist_scale


def test_digits_are_shrunk_evenly_centred_and_split_by_class(monkeypatch):
    monkeypatch.setattr(mnist_scale, "COUNTS", {"train": 200, "val": 40, "test": 1000})
    labels = np.arange(1400) % 10
    digits = np.broadcast_to(np.uint8(100 + labels)[:, None, None, None], (1400, 28, 28, 1)).copy()
    arrays = mnist_scale.mnist_scale(digits, labels, seed=0)
    for split, count in mnist_scale.COUNTS.items():
        assert np.bincount(arrays[f"y_{split}"]).tolist() == [count // 10] * 10
        np.testing.assert_array_equal(
            arrays[f"x_{split}"][:, 14, 14, 0], 100 + arrays[f"y_{split}"]
        )
    sides = np.sqrt((arrays["x_test"] > 0).sum((1, 2, 3)))
    np.testing.assert_allclose(np.quantile(sides, [0, 0.25, 0.5, 1]), [8, 13, 18, 28], atol=1)
    assert not np.array_equal(mnist_scale.mnist_scale(digits, labels, 1)["x_val"], arrays["x_val"])


def test_other_data_and_an_existing_file_are_refused(tiny_npz, tmp_path, capsys):
    for out, message in ((tiny_npz, "must be a new"), (tmp_path / "new.npz", "is not MNIST")):
        with pytest.raises(SystemExit, match="2"):
            mnist_scale.main([str(out), "--data", str(tiny_npz)])
        assert message in " ".join(capsys.readouterr().err.split())
