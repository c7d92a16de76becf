"""The HTML report and the terminal's tables."""
