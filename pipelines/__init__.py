"""Images in, tf.data out. Nothing here knows about models."""
