"""The data points: their amplitudes, their groups and their fit."""
