"""Predictions, metrics, plots and the report."""
