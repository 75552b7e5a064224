"""Speed and scaling measurements."""
