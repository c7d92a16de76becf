"""Training at one size and testing at others, on Keras's JAX back end and without TensorFlow."""
