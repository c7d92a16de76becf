"""The default for photos against simple models, on ordinary folders."""
