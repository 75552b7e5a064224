"""The general engine's compiled part: search for any model, a row at a time, in floating point."""
