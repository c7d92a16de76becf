"""Where the rows of `predict` go: to standard output, or to a file that can be continued."""
