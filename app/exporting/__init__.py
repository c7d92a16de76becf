"""From a run to a published version: the graph, its other formats, and their folder."""
