import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

from scaleproof.inference.session import ModelSession

NAMES = ["models [old]", *(["what?*", "back\\slash"] if os.name == "posix" else [])]


@pytest.mark.parametrize("name", NAMES)
def test_a_path_like_a_pattern_loads_without_a_link(colours, picture, tmp_path, monkeypatch, name):
    def refuse(*_, **__):
        raise PermissionError("A required privilege is not held by the client")  # as on Windows

    monkeypatch.setattr(os, "symlink", refuse)
    folder = shutil.copytree(colours.export_path(), tmp_path / name / "1")
    expected, found = (
        ModelSession(path).run(picture(0)[None])["probabilities"]
        for path in (colours.export_path(), folder)
    )
    np.testing.assert_array_equal(found, expected)


def test_large_graphs_hold_their_weights_outside_the_graph_and_give_their_own_answers(tmp_path):
    def save(folder, weights):
        @tf.function(input_signature=[tf.TensorSpec((None, 1, 1, 2048), tf.uint8, "images")])
        def serve(images):
            rows = tf.cast(images[:, 0, 0], tf.float32)
            first, second = np.split(weights, 2)
            in_a_branch = tf.cond(tf.shape(rows)[0] > 1, lambda: rows @ second, lambda: rows)
            return {"probabilities": rows @ first + in_a_branch}

        tf.saved_model.save(tf.Module(), str(folder), signatures=serve)
        return folder

    random = np.random.default_rng(0)
    weights = random.random((2, 4096, 2048), np.float32)
    images = random.integers(0, 256, (2, 1, 1, 2048), np.uint8)
    sessions = [ModelSession(save(tmp_path / str(at), own)) for at, own in enumerate(weights)]
    for session, own in zip(sessions, weights, strict=True):
        assert session._session.graph.as_graph_def().ByteSize() < 100_000
        expected = images[:, 0, 0] @ (own[:2048] + own[2048:])
        np.testing.assert_allclose(session.run(images)["probabilities"], expected, rtol=1e-4)
