"""A fit in Python stops and resumes as the command does."""

import signal
import sys

import numpy as np
import pytest
from skimage import data

from mca_mpi import MCA, InputError
from mca_mpi.cli.main import main
from tests.mca.awkward import PAPERS
from tests.mca.problems import problem
from tests.runs import iterations, result

ROWS = problem(300, 7, 18, noise=1.0)[0]
FITS = {
    "rows": lambda model: model.fit(ROWS),
    "images": lambda model: model.fit_images(data.camera()[::4, ::4], 400, (5, 7)),
}


def at(iteration, action):
    return lambda model: action() if model.n_iter_ == iteration else None


def fail():
    raise ZeroDivisionError


@pytest.mark.parametrize("method", ["published", "search"])
@pytest.mark.parametrize("kind", FITS)
def test_an_interrupted_fit_resumes_to_the_same_bits(tmp_path, kind, method):
    def fit(**more):
        return FITS[kind](MCA(7, method=method, max_iter=12, **PAPERS, **more))

    fit().save(tmp_path)
    folder, usual = tmp_path / "run", signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="resumes"):
            fit(checkpoint=folder, callback=at(3, lambda: signal.raise_signal(signal.SIGINT)))
    finally:
        assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert iterations(folder) == 3
    with pytest.raises(ZeroDivisionError):
        fit(checkpoint=folder, checkpoint_every=0, callback=at(6, fail))
    assert fit(checkpoint=folder, callback=at(8, lambda: True)).n_iter_ == iterations(folder) == 8
    seen = []
    resumed = fit(checkpoint=folder, callback=lambda model: seen.append(model.n_iter_))
    assert seen == [9, 10, 11, 12] and result(folder) == result(tmp_path)
    finished = fit(checkpoint=folder, callback=lambda model: fail())
    assert np.array_equal(finished.components_, resumed.components_)


def test_another_fit_needs_overwrite(tmp_path):
    model = MCA(7, max_iter=2, checkpoint=tmp_path).fit(ROWS)
    before = result(tmp_path)
    with pytest.raises(InputError, match=r"its data differs .* another checkpoint, or add overw"):
        model.fit(ROWS + 1)
    with pytest.raises(InputError, match="n_components is 7 there and 5 here"):
        model.set_params(n_components=5).fit(ROWS)
    assert result(tmp_path) == before
    assert len(MCA.load(model.fit(ROWS, overwrite=True).checkpoint).components_) == 5


def test_python_takes_up_the_commands_run(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    flags = ["--method", "search", "--units", "7", "--iterations", "5", "--max-time", "0"]
    assert main(["run", str(tmp_path / "rows.npy"), *flags, "--out", str(tmp_path / "run")]) == 75
    models = (MCA(7, method="search", max_iter=5, checkpoint=it) for it in (tmp_path / "run", None))
    assert np.array_equal(*(model.fit(ROWS).components_ for model in models))


@pytest.mark.parametrize("progress", [None, True])
def test_a_script_gets_a_bar_if_it_asks(capsys, monkeypatch, progress):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    MCA(7, max_iter=3, progress=progress).fit(ROWS)
    assert ("3/3  free energy" in capsys.readouterr().err) == bool(progress)
