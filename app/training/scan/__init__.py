"""Training a model that scans, from one label a photo. `docs/small-objects.md` has the method."""
