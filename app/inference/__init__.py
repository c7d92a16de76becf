"""Runs and models from elsewhere as classifiers."""
