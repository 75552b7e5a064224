"""A first run, which must compile its kernels."""
