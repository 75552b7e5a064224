"""What a finished run on a matrix leaves beside its model, for programs that cannot read that."""

from pathlib import Path

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.rows import Block
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.parallel import on_root
from mca_mpi.store.causes import cause_names, own_fields, write_field_table
from mca_mpi.store.files import writing
from mca_mpi.store.model import Model
from mca_mpi.store.points import POINTS_NAME, read_points, write_inference
from mca_mpi.store.sharded import Arrays, Target
from mca_mpi.store.tables import write_csv
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.cubes import CUBE_FILES, write_cube_files
from mca_mpi.workflows.posterior import filled_share, for_fits, row_fits, rows_a_step, stored_arrays

_FIELDS, _AMPLITUDES = "fields.csv", "amplitudes.csv"
TABLES = (POINTS_NAME, _FIELDS, _AMPLITUDES, *CUBE_FILES)
"""The first is written first and removed last, so it marks the others as the run's own."""
_MOST_CELLS = 20_000_000


def remove_tables(folder: Path) -> None:
    """On rank 0, as they are about to be those of another model."""
    for name in reversed(TABLES) if (folder / POINTS_NAME).exists() else ():
        with writing(folder / name):
            (folder / name).unlink(missing_ok=True)


def _write_points(path: Path, model: Model, data: Dataset, call: Call) -> None:
    params, threads = model.params, call.hardware.threads
    settings, wanted = model.settings.for_units(params.n_units), for_fits(params)
    on_root(call.comm, lambda: warm_up(params, settings))

    def work(rows: Block) -> Arrays:
        found = infer(rows, params, settings, wanted, threads)
        return stored_arrays(found, params, False) | row_fits(rows, found, params, threads)

    config = {"inputs": model.config.get("inputs", []), **settings.to_options()}
    step = rows_a_step(params, settings, wanted, filled_share(data.rows, call.comm))
    write_inference(Target(path, True, call.comm), data, model, config, work, step)


def _write_the_rest(folder: Path, model: Model) -> None:
    points, names = read_points(folder / POINTS_NAME, model), cause_names(model)
    write_field_table(folder / _FIELDS, model)
    rows = ([name, *row.tolist()] for name, row in zip(points.titles, points.codes, strict=True))
    write_csv(folder / _AMPLITUDES, ["point", *names], rows)
    fields, about, usage = own_fields(model.params), model.description, model.state.usage
    write_cube_files(folder, fields, points.codes, names, about, points.names, usage)


def write_tables(folder: Path, model: Model, data: Dataset, call: Call) -> None:
    """Collective. Of all rows, held-out ones too. Patches of images and generated data get none."""
    if model.description.preprocessing or model.truth is not None:
        return
    own = TABLES if model.description.layout.rows else TABLES[: -len(CUBE_FILES)]
    present = on_root(call.comm, lambda: [name for name in own if (folder / name).exists()])
    if len(present) == len(own) and not call["overwrite"]:
        return
    if present and POINTS_NAME not in present and not call["overwrite"]:
        call.warn(f"{folder / present[0]} is not this run's, so no tables are written: move it")
    elif max(data.n_total, model.params.n_features) * model.params.n_units > _MOST_CELLS:
        call.say("the tables would be too large to write unasked: see `mca-mpi infer`")
    else:
        _write_points(folder / POINTS_NAME, model, data, call)
        on_root(call.comm, lambda: _write_the_rest(folder, model))
        call.say(f"wrote {', '.join(own)} to {folder}")
