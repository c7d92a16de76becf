"""The layers that find an object and read it from the original pixels."""
