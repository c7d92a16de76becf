"""Taking the class scores off a classifier."""

import keras

_SQUASHING = (keras.activations.softmax, keras.activations.log_softmax, keras.activations.sigmoid)


def without_head(model: keras.Model) -> keras.KerasTensor:
    """The tensor that a classifier's last layer reads, or else the model's own output.

    A model is a classifier if it returns a vector whose last layer with weights is a `Dense`
    without a hidden layer's activation, or a convolution that leads to a softmax or sigmoid.
    """
    features = _before_head(model.outputs[0]) if model.outputs[0].ndim == 2 else None
    return model.outputs[0] if features is None else features


def _before_head(tensor: keras.KerasTensor, squashed: bool = False) -> keras.KerasTensor | None:
    """Walk back from `tensor` to the nearest layer with weights."""
    # A layer's `input` is ambiguous once it has been called twice; the tensor's own node is not.
    operation, node, _ = tensor._keras_history
    inputs = operation._inbound_nodes[node].input_tensors
    if len(inputs) != 1:
        return None
    if isinstance(operation, keras.Model) and operation.weights:
        inner = getattr(operation, "outputs", None)
        features = _before_head(inner[0], squashed) if inner else None
        if features is None:
            return None
        if features is operation.inputs[0]:
            return inputs[0]
        return keras.Model(operation.inputs[0], features, name=operation.name)(inputs[0])

    activation = getattr(operation, "activation", keras.activations.linear)
    if isinstance(operation, keras.layers.Softmax) or activation in _SQUASHING:
        squashed = True
    elif activation is not keras.activations.linear or isinstance(operation, keras.layers.ReLU):
        return None
    if not getattr(operation, "weights", None):
        return _before_head(inputs[0], squashed)
    scores_classes = isinstance(operation, keras.layers.Dense) or (
        squashed and isinstance(operation, keras.layers.Conv2D)
    )
    return inputs[0] if scores_classes else None
