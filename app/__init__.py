"""The commands, and all that trains, measures, exports and serves a model."""
