"""The published experiments on sparse PCA, and its speed beside its peers."""
