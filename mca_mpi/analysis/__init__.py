"""What is measured of a model's fields: numbers, which `report` draws."""

from mca_mpi import lazy

_HOMES = {
    "DogFit": ".fits.dog",
    "GaborFit": ".fits.gabor",
    "all_bars_found": ".comparison.recovery",
    "fit_dog": ".fits.dog",
    "fit_gabor": ".fits.gabor",
    "match": ".comparison.recovery",
    "receptive_fields": ".physiology.receptive",
    "write_fields": "mca_mpi.store.mosaic",
}
__all__, __getattr__, __dir__ = lazy.exports(__name__, _HOMES)
