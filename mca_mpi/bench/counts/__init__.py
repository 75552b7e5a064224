"""A whole run on a large file of sparse counts, whose causes are known."""
