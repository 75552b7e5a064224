import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone

from mca_mpi import EMPCA, MCA


@pytest.mark.parametrize(("kind", "metadata"), [(MCA, "validation"), (EMPCA, "sample_weight")])
def test_a_clone_keeps_requests_output_and_communicator(kind, metadata):
    with sklearn.config_context(enable_metadata_routing=True):
        model = kind(comm=lambda: "cannot be pickled").set_output(transform="pandas")
        twin = clone(model.set_fit_request(**{metadata: "alias"}))
        model.set_fit_request(**{metadata: False})
        assert twin.get_metadata_routing().fit.requests[metadata] == "alias"
    assert twin.comm is model.comm and pickle.loads(pickle.dumps(twin)).comm is None
    assert twin._sklearn_output_config == {"transform": "pandas"}


@pytest.mark.parametrize("kind", [MCA, EMPCA])
def test_the_docstring_describes_every_parameter(kind):
    described = [line.partition(" : ")[0] for line in kind.__doc__.splitlines() if " : " in line]
    assert set(kind().get_params()) <= set(", ".join(described).split(", "))
    assert " --" not in kind.__doc__.partition("Other Parameters")[2]


def test_a_subclass_may_take_other_parameters():
    class Small(MCA):
        def __init__(self, size=2):
            super().__init__(size, max_iter=2)
            self.size = size

    assert clone(Small(3)).fit([[1, 2], [3, 1]]).components_.shape == (3, 2)


def test_other_ways_to_write_a_value():
    rows = np.random.default_rng(0).uniform(size=(20, 5))
    model = MCA(3, max_iter=2, selection="").fit(rows)
    assert np.array_equal(
        model.transform(rows), model.set_params(greedy_rounds=None).transform(rows)
    )
    assert np.count_nonzero(EMPCA(1, cardinality=np.array(3)).fit(rows).components_) == 3
