"""Training: from presets and options to a run's folder."""
