"""`Model`, and what every call from Python needs."""
