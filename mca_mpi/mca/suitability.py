"""Whether rows suit the model that is asked for, and whether a fit has failed."""

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.facts.gather import Facts
from mca_mpi.data.matrices import diagnostics
from mca_mpi.data.preprocess.signs import signed_data_warning
from mca_mpi.data.rows import RowSource, blocks
from mca_mpi.errors import InputError
from mca_mpi.mca.params import DEAD_USAGE, FitState
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

_LARGE_OFFSET = 20  # times the spread. On bars, the published method's σ goes wrong from here on.
_ALWAYS = 0.9


def refuse_unsuited(
    rows: RowSource, settings: Settings, name: str, start: int = 0, facts: Facts | None = None
) -> None:
    """Local. `start` is the global index of the first row. Its `facts` may spare a pass."""
    low, high = settings.noise.limits
    if not settings.noise.is_positive() or (facts and low <= facts.least and facts.most <= high):
        return
    for part, block in blocks(rows):
        for row, column in np.transpose(((block < low) + (block > high)).nonzero())[:1].tolist():
            value, takes = block[row, column], f"takes values from {low:g} to {high:g}"
            raise InputError(
                f"{'Negative values' if value < 0 else 'Values out of range'} in data: {name} has "
                f"{value:g} as value {column + 1} of point {start + part.start + row + 1} "
                f"(counting from 1), but --noise-model {settings.noise_model} "
                + ("is for counts" if settings.noise.discrete and high == np.inf else takes)
            )


def data_warnings(shard: Shard, settings: Settings) -> list[str]:
    """Of values that the noise does not suit, and of columns that have none."""
    facts, found = shard.facts, []
    observed = shard.n_total - facts.missing_by_column
    if settings.noise.discrete and facts.n_fractions:
        found.append(
            f"{facts.n_fractions / observed.sum():.1%} of the values are not whole numbers. "
            f"--noise-model {settings.noise_model} takes the noise from the scale of the counts, "
            "and its evidence is a probability only for whole ones: give it raw counts"
        )
    if len(unseen := np.flatnonzero(observed == 0)):
        found.append(
            f"{len(unseen)} column(s), the first being column {unseen[0] + 1} (counting from 1), "
            "are missing in every row: their weights and reconstructions mean nothing"
        )
    return found


def data_faults(data: Dataset, shard: Shard, settings: Settings, comm: Comm) -> list[str]:
    """Collective. Warnings, before a fit, of what the paper's plain model cannot stand.

    The shard has all of the data's rows.
    """
    if not settings.outliers and (found := diagnostics.outlier(data, comm)):
        return [found]  # it would distort every other measure
    if settings.column_noise or settings.noise.is_positive():
        return []
    faults = [signed_data_warning(data, comm)] if settings.rule.non_negative else []
    if (data.description.preprocessing or {}).get("dog"):  # the filter leaves neither of the rest
        return list(filter(None, faults))
    moments = shard.moments(comm)
    mean, variances = moments.means, moments.squares / np.maximum(moments.counts, 1)
    names, spread = data.description.feature_names, np.sqrt(variances.mean())
    remedy = "divide each column by its standard deviation"
    faults.append(diagnostics.dominant_columns(variances, names, remedy))
    if 0 < _LARGE_OFFSET * spread < np.sqrt(np.square(mean).mean()):
        faults.append(
            f"the data has a large offset: its values lie near {np.median(mean):.4g} and vary "
            f"by only {spread:.3g}, so the units may learn the offset and not the parts. "
            "Subtract each column's baseline, such as its minimum"
        )
    return list(filter(None, faults))


def fit_faults(state: FitState, settings: Settings, shard: Shard) -> list[str]:
    """Warnings about a finished fit. The same on every rank."""
    if settings.thin:
        usage = state.usage[state.usage >= DEAD_USAGE]
        is_background = settings.noise.is_positive() and (usage > _ALWAYS * shard.n_total).all()
        if len(usage) > is_background or (len(usage) == len(state.usage) and not settings.is_auto):
            return []
        but = " but a common background" * bool(len(usage))
        return [f"the data shows no causes{but}: its rows differ as independent noise would"]
    found, n_units = [], len(state.usage)
    n_dead = int((state.usage < DEAD_USAGE).sum())
    few_points = shard.n_total < 10 * n_units  # then some units are bound to find none
    if n_dead > n_units / (2 if few_points else 4) and "W" not in settings.freeze:
        if few_points:
            advice = f"There are only {shard.n_total:,} points: give more data, or fewer --units"
        elif settings.refine:
            advice = (
                "The data has fewer causes, or an offset or outlier hides them: try fewer --units"
            )
        else:
            advice = "They lost their points early: try --refine, or fewer --units"
        found.append(f"{n_dead:,} of the {n_units:,} units are dead: no point uses them. {advice}")
    return found
