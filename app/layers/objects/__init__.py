"""The layers that find every object in a photo, and that learn from boxes."""
