"""Fit each case by MCA and by its peers, and tabulate the medians."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median, median_high
from typing import Any
from zipfile import BadZipFile

from threadpoolctl import threadpool_limits

from mca_mpi.bench import markdown
from mca_mpi.bench.causes import peers
from mca_mpi.bench.causes.cases import MAKERS, Case
from mca_mpi.bench.causes.peers import Fit, Skipped
from mca_mpi.bench.options import CAUSES_ONLY, PASSED_TO_MCA
from mca_mpi.errors import InputError
from mca_mpi.estimators.mca import MCA
from mca_mpi.options import flag
from mca_mpi.store.tables import write_csv
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.output import claim

Row = dict[str, Any]
_COLUMNS = ("case", "method", "causes", "model", "scores", "seconds")
_FILE = "causes.csv"


def run(call: Call) -> list[Row]:
    """On one rank. A row for each case and method, with a dictionary of `scores`."""
    python, rows = _checked(call), []
    if call["out"]:
        claim(Path(call["out"]), [_FILE], call["overwrite"])
    for name in call["cases"] or MAKERS:
        try:
            case = _case(name, call["data"])
        except Skipped as reason:
            call.say(f"{name} is skipped: {reason}")
            continue
        with threadpool_limits(1):
            for method, fits in _fits(name, case, python, call):
                rows.append({"case": name, "method": method, **_medians(case, fits)})
                call.say("; ".join(filter(None, _cells(rows[-1]))) + " s")
                if call["out"]:
                    write_csv(Path(call["out"], _FILE), _COLUMNS, map(_cells, rows))
    if rows:
        call.say(markdown.table([_COLUMNS, *map(_cells, rows)], str))
    return rows


def _checked(call: Call) -> str:
    """Refuse what this suite cannot use. Returns the peers' interpreter."""
    if len(call["suite"]) > 1 or call.inputs:
        raise InputError("--suite causes takes no other suite and no INPUT: see --cases and --data")
    known = {"suite", "out", "overwrite", "repeats", *PASSED_TO_MCA, *CAUSES_ONLY}
    if unused := sorted(call.given.keys() - known):
        raise InputError(f"{flag(unused[0])} is not for --suite causes")
    if call["data"] and not os.path.isdir(call["data"]):
        raise InputError(f"--data {call['data']} is not a folder")
    if not (python := shutil.which(call["peer_python"] or sys.executable)):
        raise InputError(f"--peer-python {call['peer_python']} is not a program")
    return os.path.abspath(python)


def _case(name: str, folder: str | None) -> Case:
    make, files = MAKERS[name]
    if absent := [it for it in files if not (folder and Path(folder, it).is_file())]:
        raise Skipped(f"it needs {' and '.join(absent)} in the folder named by --data")
    try:
        return make(*(Path(folder or "", it) for it in files))
    except (ValueError, LookupError, TypeError, OSError, EOFError, BadZipFile) as error:
        raise InputError(f"--data: cannot read {' and '.join(files)}: {error}") from error


def _fits(name: str, case: Case, python: str, call: Call) -> Iterator[tuple[str, list[Fit]]]:
    """Each method's fits, one a seed. A specialist is a consensus of restarts, and runs once."""
    given = {PASSED_TO_MCA[key]: it for key, it in call.given.items() if key in PASSED_TO_MCA}
    is_reduced = case.is_reduced and not isinstance(given.get("n_components"), int)
    seeds, fits, coarse = range(call["repeats"]), [], []
    for seed in seeds:
        begun = time.perf_counter()
        model: Any = MCA(random_state=seed, n_jobs=1, progress=False, **given).fit(case.rows)
        fits.append(_applied(model, case, begun))
        if is_reduced:
            begun, fewer = time.perf_counter(), min(case.n_causes or 1, len(model.components_))
            coarse.append(_applied(model.reduce(fewer), case, begun))
    yield "MCA", fits
    if coarse:
        yield f"MCA, reduce({case.n_causes})", coarse
    if "nmf" in call["peers"]:
        n_causes = case.n_causes or median_high(len(fit.fields) for fit in fits)
        yield "NMF", (theirs := [peers.nmf(case, n_causes, seed) for seed in seeds])
        if case.raced:
            goal = median(case.score(it.fields, it.amplitudes)[case.raced] for it in theirs)
            yield f"MCA, up to NMF's {case.raced}", [_until(goal, case, it, given) for it in seeds]
    if case.specialist.lower() in call["peers"]:
        try:
            yield case.specialist, [peers.specialist(case, python, call["peer_restarts"])]
        except Skipped as reason:
            call.say(f"{case.specialist} is skipped on {name}: {reason}")


def _until(goal: float, case: Case, seed: int, given: dict[str, Any]) -> Fit:
    """The first iteration that reaches the goal, or else the last, with one `transform`."""
    begun, found = time.perf_counter(), list[Fit]()

    def has_reached(model: Any) -> bool:
        nonlocal begun
        paused = time.perf_counter()
        found.append(fit := _applied(model, case, begun))
        score = case.score(fit.fields, fit.amplitudes)[case.raced]
        begun += time.perf_counter() - paused
        return score >= goal

    MCA(random_state=seed, n_jobs=1, progress=False, callback=has_reached, **given).fit(case.rows)
    return found[-1]


def _applied(model: Any, case: Case, begun: float) -> Fit:
    amplitudes = model.transform(case.rows)
    chosen = f"{model.amplitudes_} {model.combine_} {model.noise_model_}"
    return Fit(model.components_, amplitudes, time.perf_counter() - begun, chosen)


def _medians(case: Case, fits: list[Fit]) -> Row:
    figures = [case.score(fit.fields, fit.amplitudes) for fit in fits]
    model, times = Counter(fit.model for fit in fits).most_common(1)[0]
    return {
        "causes": median(len(fit.fields) for fit in fits),
        "model": model + f" ({times} of {len(fits)})" * (times < len(fits)),
        "scores": {name: float(median(it[name] for it in figures)) for name in figures[0]},
        "seconds": median(fit.seconds for fit in fits),
    }


def _cells(row: Row) -> list[str]:
    scores = ", ".join(f"{name} {value:.4g}" for name, value in row["scores"].items())
    causes, seconds = f"{row['causes']:g}", f"{row['seconds']:.1f}"
    return [row["case"], row["method"], causes, row["model"], scores, seconds]
