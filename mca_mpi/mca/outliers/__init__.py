"""Values and rows that no cause explains. Learning and inference treat them as missing."""
