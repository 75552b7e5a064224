"""What is known of all rows after one pass over them, and of a sample before it."""
