"""Answering HTTP requests with the exports."""
