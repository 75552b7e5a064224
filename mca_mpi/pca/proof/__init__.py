"""A proof by branch and bound that no loading with K non-zeros has more than some variance."""
