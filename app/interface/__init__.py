"""The commands as Python calls. `scaleproof.py` gives them their public names."""
