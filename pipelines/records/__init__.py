"""TFRecords, the batches that are read from them, and the cache that holds them."""
