"""A model's units, measured as a physiologist measures cells."""
