"""The parts of `make scenes`."""
