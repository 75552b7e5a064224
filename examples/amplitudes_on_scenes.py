"""The maximum against the sum on natural scenes, when causes come in strengths.

It learns both rules, with and without a cap, and prints a table of held-out evidence and shapes.
It also runs under mpirun, and goes on where it was stopped.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from mpi4py.MPI import COMM_WORLD

from mca_mpi import workflows

SIZES = {"patches": 20_000, "patch_size": 16, "units": 150, "iterations": 12, "seed": 0}
NEAR_ORIGIN = 0.302  # of nx and ny: a field of less than a third of a cycle either way


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--cells", type=Path, help="a histogram of shapes, as for --overlay")
    parser.add_argument("--signed", action="store_true", help="rows without the ON/OFF split")
    parser.add_argument("--out", type=Path, default=Path("amplitudes"))
    for name, usual in SIZES.items():
        parser.add_argument("--" + name.replace("_", "-"), type=int, default=usual)
    return parser.parse_args()


def held_out_evidence(asked: argparse.Namespace, rule: str, cap: int, run: Path) -> np.ndarray:
    """Of fresh patches. As in the paper, the noise has one σ and no baseline."""
    model = {"amplitudes": "graded", "combine": rule, "max_active": cap, "column_noise": False}
    model |= {"signed": asked.signed, "on_off": not asked.signed, "method": "search"}
    sizes = {name: getattr(asked, name) for name in SIZES}
    workflows.train_model(asked.images, out=run, comm=COMM_WORLD, **model, **sizes)
    fresh = {"patches": asked.patches // 10, "seed": asked.seed + 77, "out": run / "fresh.h5"}
    found = workflows.infer_causes(run, asked.images, overwrite=True, comm=COMM_WORLD, **fresh)
    with h5py.File(found) as file:
        return file["evidence"][()]


def with_error(values: np.ndarray) -> str:
    return f"{values.mean():,.1f} ± {values.std(ddof=1) / np.sqrt(len(values)):.1f}"


def shapes(units: pd.DataFrame) -> dict[str, str]:
    kinds = units["kind"]
    shares = {kind: (kinds == kind).mean() for kind in ("globular", "elongated", "poor", "dead")}
    fitted = units.loc[~kinds.isin(["dead", "poor"]), ["nx", "ny"]]
    shares["near the origin"] = (fitted.max(axis=1) <= NEAR_ORIGIN).mean()
    return {name: f"{share:.0%}" for name, share in shares.items()}


def main() -> None:
    asked = arguments()
    runs = {it: asked.out / "{}-{}".format(*it) for it in product(("max", "sum"), (4, 64))}
    evidence = {key: held_out_evidence(asked, *key, run) for key, run in runs.items()}
    how = {"probe": False, "reverse_correlation": 0, "gabor": True, "overwrite": True}
    how |= {"overlay": asked.cells} if asked.cells else {}
    page = workflows.write_report(
        [*runs.values()], out=asked.out / "report", comm=COMM_WORLD, **how
    )
    if COMM_WORLD.rank:
        return
    table, summary = [], json.loads((page.parent / "summary.json").read_text())
    for (rule, cap), run in zip(runs, summary["runs"], strict=True):
        line = {"rule": rule, "cap": cap, "evidence": with_error(evidence[rule, cap])}
        line["over the maximum"] = with_error(evidence[rule, cap] - evidence["max", cap])
        line["πH"] = f"{run['pi_h']:.1f}"
        table.append(line | shapes(pd.read_csv(page.parent / f"{run['number']}-units.csv")))
    print(pd.DataFrame(table).to_string(index=False))
    if asked.cells:
        bins = pd.read_csv(asked.cells)
        near = bins["count"][bins[["nx_hi", "ny_hi"]].max(axis=1) <= NEAR_ORIGIN].sum()
        print(f"{near:g} of {bins['count'].sum():g} cells are near the origin; see {page}")


if __name__ == "__main__":
    main()
