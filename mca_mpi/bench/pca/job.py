"""Read the data of an experiment, run it, and write its results."""

from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mca_mpi.bench.options import EXPERIMENT, EXPERIMENTS
from mca_mpi.bench.pca import cost, genes, peers, published
from mca_mpi.bench.pca.experiment import Report, Subject
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.files import split_name
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root
from mca_mpi.store.tables import write_csv
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.output import claim, exclusive


def _measure(name: str, call: Call) -> Report:
    # Its own --rows counts rows, and is not that of a cube.
    subjects, reading = [], DataOptions.from_options(call.given | {"rows": None})
    for text in call.inputs:
        data, path = load([text], reading, Comm(), dtype=np.float64), split_name(text)[0]
        if name == "genes" and not call["labels"] and path.suffix.lower() != ".npz":
            raise InputError(f"genes needs the class of each row of {path}: add --labels")
        labels = None
        if name == "genes":
            labels = read_labels(call["labels"] or str(path), data.n_total, data.row_names or ())
        subjects.append(Subject(path.stem, data.rows, data.description.layout, labels))
    given = (subjects, call["cardinality"], call["seed"])
    experiments = {
        "variance": lambda: published.variance(*given),
        "iterations": lambda: published.iterations(*given),
        "parts": lambda: published.parts(*given),
        "genes": lambda: genes.genes(*given),
        "peers": lambda: peers.peers(*given, call["repeats"]),
        "joint": lambda: cost.joint(*given, call["repeats"]),
        "growth": lambda: cost.growth(call["rows"], call["seed"], call["repeats"]),
    }
    with threadpool_limits(1):
        return experiments[name]()


@exclusive
def run_experiment(name: str, inputs: Names = (), **options: object) -> Report:
    """Run `mca-mpi bench pca`, on one thread of rank 0.

    Parameters
    ----------
    name : str
        `variance`, `iterations`, `parts`, `genes`, `peers`, `joint` or `growth`.
    inputs : path or sequence of paths
        A matrix for each data set; none for `growth`.
    **options
        The command's flags as keywords, with `comm` and `listener`.

    Returns
    -------
    Report
        The table, as its `header` and `rows`.
    """
    call = Call(EXPERIMENT, options, inputs)
    inputs, out = call.inputs, call["out"]
    if name not in EXPERIMENTS:
        raise InputError(f"the experiment must be one of {', '.join(EXPERIMENTS)}, not {name!r}")
    if bool(inputs) == (name == "growth"):
        raise InputError(f"{name} {'takes no' if inputs else 'needs an'} INPUT")

    def run() -> Report:
        if out:
            claim(Path(out), [f"{name}.csv", f"{name}.png"], call["overwrite"], inputs)
        report = _measure(name, call)
        call.say(report.markdown())
        if out:
            write_csv(Path(out, f"{name}.csv"), report.header, report.rows)
            if report.draw:
                report.draw(Path(out, f"{name}.png"))
        return report

    return on_root(call.comm, run)
