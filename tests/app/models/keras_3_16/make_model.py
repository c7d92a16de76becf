"""Run under Keras 3.16, to store a model with the parts that it spells in new ways."""

from pathlib import Path

import keras
import numpy as np

if __name__ == "__main__":
    tokens = keras.Input((3, 4))
    attended = keras.layers.GroupQueryAttention(2, 2, 1)(tokens, tokens)
    model = keras.Model(tokens, keras.ops.top_k(attended, 2)[0])
    model.save(Path(__file__).with_name("model.keras"))
    inputs = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    np.savez(Path(__file__).with_name("answers.npz"), inputs=inputs, outputs=model(inputs))
