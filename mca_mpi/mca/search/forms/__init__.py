"""Each family on the grid. `maximum` is the plain form; the others say where they differ."""
