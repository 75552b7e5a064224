"""The published E-step on an NVIDIA GPU, through CuPy."""
