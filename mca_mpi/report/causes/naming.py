"""Naming each learnt cause by its nearest reference, or by a mixture of a few."""

from typing import NamedTuple

import numpy as np

from mca_mpi.analysis.comparison.recovery import MATCH_COSINE, cosines, dead_units
from mca_mpi.data.annotations.references import References
from mca_mpi.store.causes import own_fields
from mca_mpi.store.model import Model

_MOST_PARTS = 3
_LEAST_GAIN = 0.02
"""In the cosine, for each further part: among many references, some always help a little."""


class Match(NamedTuple):
    name: str
    """The reference or the mixture; "unmatched" below cosine 0.9; or "unused"."""
    reference: str = ""
    """The nearest one."""
    cosine: float = np.nan
    mixture: str = ""
    """As "0.62 A + 0.38 B", if that is clearly nearer."""
    mixture_cosine: float = np.nan


class Naming(NamedTuple):
    matches: list[Match]
    fields: np.ndarray
    """(H, D): each unit's reference or mixture, scaled to its field."""


def _mixed(field: np.ndarray, references: np.ndarray, first: int) -> tuple[list[int], np.ndarray]:
    """Forward selection by non-negative least squares: the parts, and their factors."""
    from scipy.optimize import nnls

    def fitted(parts: list[int]) -> tuple[float, list[int], np.ndarray]:
        factors, distance = nnls(references[parts].T, field)
        return np.sqrt(max(0, 1 - distance**2 / (field @ field))), parts, factors

    best = fitted([first])
    for _ in range(min(_MOST_PARTS, len(references)) - 1):
        others = (fitted([*best[1], at]) for at in range(len(references)) if at not in best[1])
        if (wider := max(others, key=lambda it: it[0]))[0] < best[0] + _LEAST_GAIN:
            break
        best = wider
    return np.compress(best[2] > 0, best[1]).tolist(), best[2][best[2] > 0]


def _match(field: np.ndarray, references: References) -> tuple[Match, np.ndarray]:
    names, fields = references
    similar = cosines(field[None], fields)[0]
    nearest = int(similar.argmax())
    parts, factors = _mixed(field, fields, nearest)
    found, whole = Match(names[nearest], names[nearest], similar[nearest]), factors @ fields[parts]
    if len(parts) > 1:
        shares = factors * np.abs(fields[parts]).sum(axis=1)
        order = np.argsort(-shares, stable=True)
        found = found._replace(
            name=" + ".join(names[parts[at]] for at in order),
            mixture=" + ".join(
                f"{shares[at] / shares.sum():.2f} {names[parts[at]]}" for at in order
            ),
            mixture_cosine=cosines(field[None], whole[None])[0, 0],
        )
    is_near = np.fmax(found.cosine, found.mixture_cosine) >= MATCH_COSINE
    return found if is_near else found._replace(name="unmatched"), whole


def name_causes(model: Model, references: References) -> Naming:
    """A cause whose amplitudes have both signs may also match a reference's negative."""
    params, unused = model.params, dead_units(model)
    fields, matches = own_fields(params).astype(float), []
    has_signs = params.prior.negative_shares(params.n_units) > 0.1
    for unit, field in enumerate(fields):
        if unused[unit] or not field.any():
            matches.append(Match("unused"))
            continue
        similar = cosines(field[None], references.fields)[0]
        sign = -1 if has_signs[unit] and -similar.min() > similar.max() else 1
        found, whole = _match(sign * field, references)
        matches.append(found)
        fields[unit] = sign * whole
    return Naming(matches, fields)
