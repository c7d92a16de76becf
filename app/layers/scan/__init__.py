"""The layers that find and read small objects in a large photo."""
