"""The classifier, its adapters for exports, and what classifies files with it."""
