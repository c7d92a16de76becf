"""Training at one size and testing at others. `with_jax.py` does so without TensorFlow."""
