"""What users know of their data beside its values: labels of rows, and reference causes."""
