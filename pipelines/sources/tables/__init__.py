"""Tables of images and labels: given as `--data`, or found in the folder that is."""
