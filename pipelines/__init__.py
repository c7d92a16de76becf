"""Images in, tf.data out. Nothing here knows about models."""

from scaleproof.packages import shared_path

__path__ = shared_path(__name__, list(__path__))
