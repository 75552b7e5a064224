"""Rows that are no data: totals of the others, and counters of the reads that no gene got."""

import re
from collections.abc import Sequence

import numpy as np

_WORD = r"(?<![^\W_])(?:sub)?(?:totals?|sum|mean|average|all)(?![^\W_])"
TOTAL = re.compile(rf".*{_WORD}\W*", re.IGNORECASE)
_HTSEQ = "no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
_STAR = "N_(?:unmapped|multimapping|noFeature|ambiguous)"


def _sums_up(row: np.ndarray, sums: np.ndarray, n: int, is_named: bool) -> bool:
    """One with such a name may be rounded, hold means, or hold other figures in a few columns."""
    if not is_named:
        return min(n, int(np.count_nonzero(sums))) > 2 and np.allclose(row, sums, rtol=1e-9, atol=0)
    last_digit = np.select([row == row.round(k) for k in range(6)], 0.1 ** np.arange(6), 1e-6)
    slack = np.minimum(n * last_digit + 1e-6 * np.abs(sums), np.abs(sums) / 20)
    agrees = (np.abs([row - sums, n * row - sums]) < slack).any(axis=0)
    return n > 1 and 2 * agrees.sum() > np.count_nonzero(sums)


def summary_rows(values: np.ndarray, names: Sequence[str], try_last: bool) -> list[int]:
    """The counters of HTSeq and STAR, and the totals of all rows or of the run above them.

    With `try_last`, the last row may be a total under any name, as in another language.
    """
    prefix = "(?:__)?" if "no_feature" in names else "X?__"  # HTSeq before 0.5.4 wrote none
    counter = re.compile(f"{prefix}(?:{_HTSEQ})|{_STAR}")
    counters = [at for at, name in enumerate(names) if counter.fullmatch(name)]
    named = {at for at, name in enumerate(names) if re.search(_WORD, name, re.IGNORECASE)}
    candidates, totals = sorted(named.union(range(len(names))[-1:] if try_last else ())), []

    def summed(rows: np.ndarray) -> tuple[np.ndarray, int]:
        return np.nansum(values[rows], axis=0), len(rows)

    others = np.setdiff1d(np.arange(len(names)), list(named))
    wholes = summed(others), summed(np.setdiff1d(others, counters))
    everything = np.nansum(values, axis=0)
    for above, at in zip([-1, *candidates], candidates, strict=False):
        row, groups = values[at], (summed(np.arange(above + 1, at)), *wholes * (at in named))
        is_exact = _sums_up(row, everything - row, len(names) - 1, False)
        if is_exact or any(_sums_up(row, *group, at in named) for group in groups):
            totals.append(at)
    return sorted({*counters, *totals})
