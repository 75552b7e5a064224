"""Analyse the fields of one or more runs, and write a page to look at."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mca_mpi.analysis.comparison.heldout import caveat, compare
from mca_mpi.analysis.comparison.linear import standardise
from mca_mpi.analysis.comparison.overlay import read_overlay
from mca_mpi.analysis.options import LINEAR_MODELS, ReportOptions
from mca_mpi.analysis.study import Study, study_linear, study_run
from mca_mpi.analysis.summary import plain, summarise
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.annotations.references import References, read_references
from mca_mpi.data.files import printable
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import MAX_CAUSES
from mca_mpi.options import by_name, flag
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.parallel.workers import Workers
from mca_mpi.store.files import remove_partials
from mca_mpi.store.model import MODEL_NAME, Model, model_path, read_usable
from mca_mpi.store.points import POINTS_NAME, Points, read_points
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.options import REPORT
from mca_mpi.workflows.output import check_folder, check_present, exclusive, hold
from mca_mpi.workflows.pca.report import is_pca, write_pca_report
from mca_mpi.workflows.train.config import init_digest
from mca_mpi.workflows.train.data import reload_dataset

if TYPE_CHECKING:
    from mca_mpi.report.folder import Extras


class Subject(NamedTuple):
    """A model to report on, and what is known beside it. Only rank 0 needs that."""

    name: str
    model: Model
    points: Points | None = None
    labels: np.ndarray | None = None
    references: References | None = None


def _comparison(given: dict[str, Any], models: list[Model]) -> dict[str, Any]:
    """Search scores the runs if it learnt any, unless an option asks for the other method."""
    published = sorted(given.keys() & {"compare_selection", "compare_candidates"})
    searched = not published and any(model.settings.method == "search" for model in models)
    if given.get("compare_method", "search" if searched else None) != "search":
        return {}
    if published:
        raise InputError(f"{flag(published[0])} is for the published method, not for search")
    return {"compare_method": "search", "compare_max_active": MAX_CAUSES}


@exclusive
def write_report(runs: Names, **options: Any) -> Path:
    """Analyse runs, and write a page to look at: `mca-mpi report`.

    Parameters
    ----------
    runs : path or list of paths
        Runs' folders, or their `model.h5`; or one result of `mca-mpi pca`.
    **options
        The command's flags, `comm` and `listener`.

    Returns
    -------
    Path
        Of the page. `summary.json` lies beside it.
    """
    call = Call(REPORT, options, runs, "run")
    if on_root(call.comm, lambda: any(map(is_pca, call.inputs))):
        return on_root(call.comm, lambda: write_pca_report(call))
    # Rank 0 alone reads: a run in progress may replace its file between two ranks' reads.
    models = on_root(call.comm, lambda: [_read_run(run, call) for run in call.inputs])
    subjects = [Subject(str(Path(run)), it) for run, it in zip(call.inputs, models, strict=True)]
    with together(call.comm):
        if call.comm.is_root:
            subjects = [_with_files(subject, call) for subject in subjects]
    return _report(call, subjects, [str(Path(run).resolve()) for run in call.inputs])


@exclusive
def report_models(subjects: Sequence[Subject], **options: Any) -> Path:
    """`write_report` for models in memory. It needs `out`."""
    if options.get("points"):
        raise InputError("--points is for a run's folder: pass the rows as data")
    identities = [f"{it.name} {init_digest(it.model.params)}" for it in subjects]
    return _report(Call(REPORT, options), subjects, identities)


def _own_points(subject: Subject, call: Call) -> Points | None:
    """Those that a finished run on a matrix leaves in its folder."""
    path = model_path(subject.name)
    if path.name != MODEL_NAME or not path.with_name(POINTS_NAME).exists():
        return None
    try:
        return read_points(path.with_name(POINTS_NAME), subject.model)
    except InputError as error:
        call.warn(f"the data points are left out: {error}")
        return None


def _with_files(subject: Subject, call: Call) -> Subject:
    """With what --points, --labels and --reference name."""
    model, labels, references = subject.model, None, None
    if call["points"] and len(call.inputs) > 1:
        raise InputError("--points belongs to one run: name only that")
    points = (
        read_points(Path(call["points"]), model) if call["points"] else _own_points(subject, call)
    )
    if call["labels"]:
        if points is None:
            raise InputError(
                f"--labels needs the data points, and {subject.name} has no {POINTS_NAME}: "
                "make them with `mca-mpi infer --fit`, and add --points"
            )
        labels = read_labels(call["labels"], len(points.codes), points.names, points.source)
    if call["reference"]:
        features = model.description.feature_names
        references = read_references(call["reference"], features, model.params.n_features)
    return Subject(subject.name, model, points, labels, references)


def _extras(subject: Subject) -> "Extras":
    from mca_mpi.report.causes.figures import titles
    from mca_mpi.report.causes.naming import name_causes
    from mca_mpi.report.folder import Extras
    from mca_mpi.report.points.groups import Cloud

    _, model, points, labels, references = subject
    naming = name_causes(model, references) if references else None
    return Extras(naming, Cloud(model, points, titles(model, naming), labels) if points else None)


def _suited(options: ReportOptions, model: Model) -> ReportOptions:
    """The frames of a movie may look like patches of scenes, but are not."""
    is_cube = options.gabor is None and model.description.layout.rows
    return replace(options, gabor=False) if is_cube else options


def measure_units(model: Model, **options: Any) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of a report's table of units, without the physiology unless asked."""
    from mca_mpi.report.unit_tables import unit_table

    known = ("gabor", "probe", "reverse_correlation", "aperture", "threads")
    call = Call({"": [it for it in by_name(REPORT).values() if it.name in known]}, options)
    quick = {"probe": "aperture" in call.given, "reverse_correlation": 0}
    measures = ReportOptions.from_options(quick | _gabor(call.given) | call.given)
    study = study_run(
        "", model, _suited(measures, model), Workers(call.comm, call.hardware.threads)
    )
    if measures.gabor and not study.shapes:
        raise InputError("the fields are not pictures of 3 × 3 or more: give their shape")
    return unit_table(study)


def _gabor(given: dict[str, Any]) -> dict[str, Any]:
    """What needs the fits asks for them."""
    needs = ("overlay", "probe", "reverse_correlation", "aperture")
    return {"gabor": True} if any(map(given.get, needs)) else {}


def _report(call: Call, subjects: Sequence[Subject], identities: list[str]) -> Path:
    names, models = [it.name for it in subjects], [it.model for it in subjects]
    comm, given, table = call.comm, call.given, call["overlay"]
    implied: dict[str, Any] = {"linear": any(name.startswith("linear_") for name in given)}
    implied |= _comparison(given, models) | _gabor(given)
    measures = ReportOptions.from_options(implied | given)
    overlay = on_root(comm, lambda: read_overlay(Path(table)) if table else None)
    call.warn(*(overlay.warnings if overlay else ()))
    out = Path(call["out"] or _default_folder(call.inputs))
    request = {
        "runs": identities,
        "overlay": table and str(Path(table).resolve()),
        **plain(measures.to_options()),
    }
    sources = [call[name] for name in ("overlay", "reference", "labels", "points")]
    on_root(comm, lambda: _claim(out, request, call["overwrite"], sources))
    studies, workers = [], Workers(comm, call.hardware.threads)
    for study in _studies(list(map(printable, names)), models, measures, workers, call):
        call.say(_line(study))
        if measures.gabor and not study.shapes and "gabor" in given:
            call.warn(f"--gabor: the fields of {study.name} are not pictures of 3 × 3 or more")
        if study.model and not study.model.finished:
            call.warn(f"{study.name} is unfinished")
        if study.basis and study.basis.converged is False:
            call.warn(f"{study.name} did not converge in {study.basis.iterations} iterations")
        studies.append(study)

    def write() -> Path:
        from mca_mpi.report.folder import PAGE, Extras, write_files

        extras = [*map(_extras, subjects), *[Extras()] * (len(studies) - len(subjects))]
        summary = summarise(studies, measures) | {"request": request}
        write_files(out, studies, extras, summary, overlay)
        return out / PAGE

    page = on_root(comm, write)
    call.say(f"Wrote {page}")
    return page


def _claim(out: Path, request: dict[str, Any], overwrite: bool, sources: list[object]) -> None:
    """The same `request` again may refresh its own report, as for a run that has since gone on."""
    from mca_mpi.report.folder import FIGURES, PAGE, earlier_summary, is_own, present_files

    def other_work(present: list[str]) -> str | None:
        if not (earlier := earlier_summary(out)):
            return present[0]
        return None if earlier.get("request") == request else "a report of other runs or options"

    if out.suffix.lower() in (".html", ".htm") and not os.path.isdir(out):
        raise InputError(f"--out {out}: name a folder; the page is written there as {PAGE}")
    check_folder(out)
    hold(out, PAGE, is_own)
    remove_partials(out / FIGURES, lambda name: is_own(f"{FIGURES}/{name}"))
    check_present(out, present_files(out), overwrite, sources, other_work)


def _read_run(run: str, call: Call) -> Model:
    model = read_usable(run, call.warn)
    if model.state.usage.shape != model.params.weights.shape[:1]:
        raise InputError(f"{model_path(run)} is damaged: usage does not fit the rows of W")
    return model


def _default_folder(runs: Sequence[str]) -> Path:
    if len(runs) != 1:
        return Path("mca-report")
    path = model_path(runs[0])
    return path.with_name("report" if path.name == MODEL_NAME else f"{path.stem}-report")


def _linear_patches(model: Model, options: ReportOptions, comm: Comm) -> np.ndarray:
    """The run's data as signed, standardised rows on rank 0, and no rows elsewhere."""
    if model.settings.missing:
        raise InputError("--linear is not built for a run with --missing")
    dataset = reload_dataset(model, comm, min(options.linear_patches, model.n_points))
    signed = replace(model.description.layout, shape=None).recombine(dataset.rows)
    parts = comm.gather(signed)
    with together(comm):
        patches = standardise(np.concatenate(parts)) if comm.is_root else signed[:0]
    return patches


def _line(study: Study) -> str:
    text = f"{study.name}: {len(study.weights)} units, {study.dead.sum()} dead"
    kinds = [shape.kind for shape in study.shapes]
    for kind, name in (("globular", "globular"), ("elongated", "elongated"), ("poor", "poor fits")):
        text += f", {kinds.count(kind) / len(kinds):.0%} {name}" if kinds else ""
    if study.matching is not None:
        text += f", {study.matching.matched.mean():.0%} matched to a generator"
    if score := study.held_out:
        text += f", held-out free energy {score.free_energy:.2f}"
    return text


def _studies(
    names: Sequence[str],
    models: Sequence[Model],
    options: ReportOptions,
    workers: Workers,
    call: Call,
) -> Iterator[Study]:
    # Read first, so that data that has moved is reported before the long work.
    patches = _linear_patches(models[0], options, workers.comm) if options.linear else None
    scores = compare(models, options.common_settings(), workers)
    call.warn(caveat(names, models, scores))
    for position, (name, model) in enumerate(zip(names, models, strict=True)):
        study = study_run(name, model, _suited(options, model), workers)
        if not position:
            as_the_first = replace(options, gabor=bool(study.shapes))
        yield replace(study, held_out=scores.get(position))
    if patches is not None:
        for method in options.linear_models:
            call.say(f"Fitting {LINEAR_MODELS[method]} to the data of {names[0]}")
            for seed in range(options.linear_seeds):
                yield study_linear(method, seed, patches, models[0], as_the_first, workers)
