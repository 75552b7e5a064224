"""A model against its generators, other runs, linear models and cells in vivo."""
