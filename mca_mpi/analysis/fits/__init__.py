"""The shape of a field: Gabor and difference-of-Gaussians fits, and the kinds they give."""
