"""The predictions table, its metrics and their report."""
