"""The tables and sentences that follow from a predictions table."""
