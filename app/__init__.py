"""The commands, and all that trains, measures, exports and serves a model."""

from scaleproof.packages import shared_path

__path__ = shared_path(__name__, list(__path__))
