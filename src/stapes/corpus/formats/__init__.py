"""A reader for each layout. Each has `LAYOUT`, and `sets(path)`, which is empty for any other."""
