"""The files that the package writes."""
