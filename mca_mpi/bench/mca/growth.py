"""How time and memory grow with the sizes of the problem, on one core."""

import tracemalloc
from dataclasses import replace
from statistics import median

from mca_mpi.bench.mca.workload import Row, Timer, Workload, product_seconds
from mca_mpi.data.options import sides, size_of
from mca_mpi.data.rows import Compressed, Rows, RowSource
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import Comm, memory

_FACTORS = (0.25, 0.5, 1, 2, 5)
_CANDIDATES = (6, 8, 10, 12, 14)
_ACTIVE = (2, 4, 6, 10)


def growth(work: Workload, comm: Comm) -> dict[str, list[Row]]:
    """Vary one of H, D, H′ and γ at a time, each on a model trained at that size."""
    base = work.settings.all_options()
    changes = [("H", {"units": max(1, round(base["units"] * f))}) for f in _FACTORS]
    if work.settings.method == "published":
        changes += [("H′", {"candidates": n}) for n in _CANDIDATES if n <= base["units"]]
    changes += [("γ", {"max_active": n}) for n in _ACTIVE if n <= base["candidates"]]
    variants = [
        (name, replace(work, settings=Settings.chosen(change, base))) for name, change in changes
    ]
    shapes = {
        tuple(max(min(2, side), round(side * f**0.5)) for side in sides(work.patch_size))
        for f in _FACTORS[:-1]
    }
    variants += [("D", replace(work, patch_size=size_of(shape))) for shape in sorted(shapes)]
    usual = work.shard(comm)
    table: list[Row] = []
    for name, variant in variants:
        shard = usual if variant.patch_size == work.patch_size else variant.shard(comm)
        if shard is not usual and shard.rows.shape == usual.rows.shape:
            continue  # a matrix has one D
        params, settings = variant.train(shard, comm).params, variant.settings
        seconds = Timer(variant.learner(shard, comm), params).repeat(work.repeats).typical
        sizes = {"H": settings.n_units, "D": shard.n_features}
        sizes |= {"H′": settings.n_candidates} if settings.method == "published" else {}
        sizes |= {"γ": settings.max_active}
        row = {"varied": name, **sizes, "µs a point": 1e6 * seconds / shard.n_total}
        product = median(product_seconds(shard, params.weights) for _ in range(work.repeats))
        table.append(row | {"÷ product": seconds / product})
    return {"growth": table}


def _held_bytes(rows: RowSource) -> int:
    while isinstance(rows, Rows):
        if isinstance(rows, Compressed):
            return rows.nbytes
        rows = getattr(rows, "values", rows.source)
    return 0 if rows is None else rows.nbytes


def size(work: Workload, counts: list[int], comm: Comm) -> dict[str, list[Row]]:
    """Time a point, and memory beyond the shard, at each N. One model serves all."""
    params = work.trained or work.train(work.shard(comm), comm).params
    table: list[Row] = []
    for count in counts:
        shard = replace(work, n_points=count).shard(comm)
        tracemalloc.start()  # NumPy reports its arrays here; only the untimed iteration is traced
        timer = Timer(work.learner(shard, comm), params)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        timer.repeat(work.repeats)
        held = _held_bytes(shard.rows)
        resident = memory.resident_bytes() - held
        row = {"N": count, "µs a point": 1e6 * timer.typical / count}
        row |= {"shard, MB": held / 1e6, "peak of other arrays, MB": peak / 1e6}
        table.append(row | {"resident beyond the shard, MB": resident / 1e6})
        del shard, timer
    return {"size": table}
