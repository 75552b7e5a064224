"""pca.h5: components, with all that it takes to apply them and to tell what they came from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
from scipy import sparse

from mca_mpi.data.dataset import Description
from mca_mpi.data.stored import Format, read_description
from mca_mpi.pca.model import EVIDENCE, Components, VariancePath
from mca_mpi.pca.settings import Settings
from mca_mpi.store.files import creating_hdf5, reading_hdf5

PCA = Format("pca", (Settings,))
PCA_NAME = "pca.h5"
_DATASETS = {"components": "loadings", "mean": "mean", "scale": "scale"}
_DATASETS |= {name: name for name in ("explained_variance", "zou_variance", "total_variance")}
"""Each with its field of `Components`."""


@dataclass(frozen=True)
class PcaResult:
    components: Components
    config: dict[str, Any]
    """Every option of the run."""
    description: Description
    fingerprint: str
    path: VariancePath | None = None

    @property
    def names(self) -> Sequence[str | int]:
        """Of the features, which are numbered from 1 if they have none."""
        return self.description.feature_names or range(1, len(self.components.mean) + 1)


def write_pca(path: Path, result: PcaResult) -> None:
    found = result.components
    with creating_hdf5(path) as file:
        PCA.write_header(file, result.config, result.description, fingerprint=result.fingerprint)
        file.attrs.update(n_points=found.n_samples, iterations=found.iterations)
        file.update({name: getattr(found, field) for name, field in _DATASETS.items()})
        for name in EVIDENCE:
            if (values := getattr(found, name)) is not None:
                file.create_dataset(name, data=values, compression="gzip")
        if result.path:
            file["path/cardinality"] = result.path.cardinalities
            file["path/variance"] = result.path.variances
            loadings = result.path.loadings.toarray()
            file.create_dataset("path/components", data=loadings, compression="gzip")


def _read_path(group: h5py.Group) -> VariancePath:
    loadings = sparse.csr_array(group["components"][()])
    return VariancePath(group["cardinality"][()], group["variance"][()], loadings)


def pca_path(path: str | Path) -> Path:
    return Path(path, PCA_NAME) if Path(path).is_dir() else Path(path)


def read_pca(path: str | Path) -> PcaResult:
    """Read the result of `mca-mpi pca`.

    Parameters
    ----------
    path : str or Path
        A pca.h5, or the folder that holds one.

    Returns
    -------
    PcaResult
        The `components`, the run's options as `config`, the data's `description` and
        `fingerprint`, and the `path` of variance by cardinality if one was traced.
    """
    path = pca_path(path)
    with reading_hdf5(path, PCA) as file:
        found = {field: file[name][()] for name, field in _DATASETS.items()}
        found |= {name: file[name][()] for name in EVIDENCE if name in file}
        found |= {"n_samples": int(file.attrs["n_points"])}
        components = Components(**found, iterations=int(file.attrs["iterations"]))
        config, digest = json.loads(file.attrs["config"]), str(file.attrs["fingerprint"])
        traced = _read_path(file["path"]) if "path" in file else None
        return PcaResult(components, config, read_description(file, path), digest, traced)
