"""The speed and scaling of MCA."""
