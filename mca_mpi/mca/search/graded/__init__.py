"""Search for causes whose amplitudes vary."""
