"""Fits to parts of the rows: the choice of K, and what is stable."""
