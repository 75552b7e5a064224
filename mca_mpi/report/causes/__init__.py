"""What each cause is: its top features, its name among references, and their figures."""
