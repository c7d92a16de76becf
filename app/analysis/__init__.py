"""What a trained network learned about scale: the figures of both papers, for any run."""
