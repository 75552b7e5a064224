"""cNMF and SigProfilerExtractor, in a process of their own: `specialists.py NAME CAUSES RESTARTS`.

Their Python need not have mca_mpi. In the working folder, this reads `rows.npz` and `columns.txt`,
and writes `found.npz`.
"""

import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

NOT_INSTALLED = 3
"""An exit code."""


def _cnmf(module: Any, counts: Any, n_causes: int, restarts: int) -> tuple[Any, Any]:
    """With its tutorial's settings. It refuses genes without counts."""
    import anndata
    from scipy import sparse

    seen = counts.loc[:, counts.any()]
    cells = anndata.AnnData(sparse.csr_matrix(seen.to_numpy()))
    cells.var_names = seen.columns
    cells.write_h5ad("counts.h5ad")
    run = module.cNMF(output_dir=".", name="run")
    run.prepare("counts.h5ad", [n_causes], restarts, seed=1, num_highvar_genes=2000)
    run.factorize()
    run.combine()
    run.consensus(n_causes, density_threshold=0.5, show_clustering=False)
    usages, _, spectra, _ = run.load_results(n_causes, 0.5)
    return spectra.rename(index=str), usages


def _sigprofiler(module: Any, counts: Any, n_causes: int, restarts: int) -> tuple[Any, Any]:
    """Only its extraction, and with a hundredth of its usual limit on the iterations.

    It draws its own seed: version 1.4.1 fails to read a file of seeds under NumPy 2.4.
    """
    import pandas as pd

    counts.T.add_prefix("sample").to_csv("counts.txt", sep="\t", index_label="MutationType")
    sizes = {"minimum_signatures": n_causes, "maximum_signatures": n_causes, "cpu": 1}
    sizes |= {"nmf_replicates": restarts, "max_nmf_iterations": 10_000}
    module.sigProfilerExtractor("matrix", "run", "counts.txt", stop_after_extraction=True, **sizes)
    signatures, activities = (
        pd.read_csv(
            next(Path("run").glob(f"*/All_Solutions/*/*/{name}.txt")), sep="\t", index_col=0
        )
        for name in (f"*_S{n_causes}_Signatures", f"*_S{n_causes}_NMF_Activities")
    )
    return signatures, activities


_PEERS: dict[str, tuple[str, Callable[..., tuple[Any, Any]]]] = {
    "cNMF": ("cnmf", _cnmf),
    "SigProfilerExtractor": ("SigProfilerExtractor.sigpro", _sigprofiler),
}


def main(name: str, n_causes: str, restarts: str) -> None:
    home, fit = _PEERS[name]
    try:
        module = import_module(home)
    except ModuleNotFoundError as error:
        if error.name != home.partition(".")[0]:
            raise
        sys.exit(NOT_INSTALLED)
    import numpy as np
    import pandas as pd
    from scipy import sparse

    columns = Path("columns.txt").read_text("utf-8").splitlines()
    counts = pd.DataFrame(sparse.load_npz("rows.npz").toarray(), columns=columns)
    begun = time.perf_counter()
    fields, amplitudes = fit(module, counts, int(n_causes), int(restarts))
    seconds, fields = time.perf_counter() - begun, fields.reindex(columns, fill_value=0).T
    np.savez("found.npz", fields=fields, amplitudes=amplitudes, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
