"""Running classifiers on test images."""
