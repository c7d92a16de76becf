"""The classifier, and its adapters for runs, exports and models from elsewhere."""
