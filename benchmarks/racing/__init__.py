"""The parts of `make race`: `plain`, `jitter` and `robust` on four data sets."""
