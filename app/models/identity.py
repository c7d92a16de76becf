"""A hash of what a Keras model computes."""

import hashlib
import json
from typing import Any

import keras
import numpy as np

_WITHOUT_EFFECT = {"dtype", "trainable", "shared_object_id", "build_config", "compile_config"}


def model_sha256(model: keras.Model) -> str:
    """Of its weights, its layers' settings and their wiring, but not their names or precision."""
    numbers: dict[str, int] = {}

    def numbered(name: str) -> int:
        """Keras names a layer by how many the process has made before it."""
        return numbers.setdefault(name, len(numbers))

    def plain(config: Any) -> Any:
        if isinstance(config, dict):
            return {
                key: numbered(value) if key == "name" else plain(value)
                for key, value in config.items()
                if key not in _WITHOUT_EFFECT
            }
        if not isinstance(config, list | tuple):
            return config
        is_tensor = [*map(type, config)] == [str, int, int]  # a layer, its call and its output
        return [numbered(config[0]), *config[1:]] if is_tensor else [*map(plain, config)]

    config = plain(keras.saving.serialize_keras_object(model))
    digest = hashlib.sha256(json.dumps(config).encode())
    for values in model.weights:
        digest.update(np.ascontiguousarray(values.numpy()).data)
    return digest.hexdigest()
