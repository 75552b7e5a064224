"""The published E-step on the CPU. Each kernel works on a tile of points, and on each alone."""
