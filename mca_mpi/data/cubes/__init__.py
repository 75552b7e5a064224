"""Movies and spectral cubes, read as matrices of frames or of pixels."""
