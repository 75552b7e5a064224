"""Figures, tables and the page. Only rank 0 imports this."""
