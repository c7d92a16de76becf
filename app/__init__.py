"""Train, measure and serve image classifiers that keep working when objects change size."""

__version__ = "0.8.0"
