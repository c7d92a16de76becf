"""Searching with KerasTuner. This file imports nothing, so that flags parse quickly."""
