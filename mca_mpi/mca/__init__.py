"""Maximal Causes Analysis by truncated EM."""
