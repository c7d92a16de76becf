"""Training, validation and test splits, and the images that must stay together."""
