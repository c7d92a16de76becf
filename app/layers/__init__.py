"""Keras layers for scale."""
