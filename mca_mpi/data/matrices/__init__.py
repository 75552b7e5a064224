"""Files of arrays, of which each rank reads its own rows."""
