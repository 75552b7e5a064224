"""A model is three parts: a prior, a rule by which causes combine, and the noise about their mean.

To add one, subclass `Prior`, `Rule` or `Noise` and give it a `name`.
"""

from mca_mpi import lazy

_HOMES = {"Prior": ".prior", "Rule": ".rule", "Noise": ".noise", "Moments": ".noise"}
_HOMES |= dict.fromkeys(("log", "log_gamma"), "mca_mpi.compiled.portable")
__all__, __getattr__, __dir__ = lazy.exports(__name__, _HOMES)
