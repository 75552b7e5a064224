"""One module a file format. Each reads headers first, and values only when asked."""
