"""Train, measure and serve image classifiers that keep working when objects change size."""
