"""The method of the paper: select candidates, enumerate their subsets, and cut the data."""
