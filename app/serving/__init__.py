"""Exporting models, and answering with the exports."""
