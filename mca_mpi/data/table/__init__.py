"""Text tables. The csv module splits them; these modules tell what the cells mean."""
