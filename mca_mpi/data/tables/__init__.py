"""Text tables: which of their rows and columns are data."""
