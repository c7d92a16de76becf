"""The experiments of both papers: running them, and their results as CSV, plots and tables."""
