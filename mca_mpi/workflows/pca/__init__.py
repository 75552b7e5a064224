"""Sparse PCA: from an input to a folder of results."""
