"""`pipelines.images.decode`, which is `scaleproof.images.decode` under its earlier name."""

from scaleproof.images import decode

__all__ = ["decode"]
