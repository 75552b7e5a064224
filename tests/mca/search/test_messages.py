"""The fast paths' messages, and their bits on more ranks than there are cores."""

import numpy as np
import pytest

from mca_mpi.bench.mca.played import Cast
from mca_mpi.mca import em
from mca_mpi.mca.search import schedule
from mca_mpi.mca.search.integer import messages
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, shares
from tests.mca.problems import POISSON, SUM, bits, by_search, params_of, problem, problem_of
from tests.mca.search.tiles import begun


def plainly_read(message, shape):
    table, words = np.zeros((shape[0], -(-shape[1] // 128), 8, 16), int), iter(message.tolist())
    for row in words:
        signed, shift = next(words), next(words)
        for block in table[row]:
            values = np.zeros_like(block)
            for place in range(0, next(words), 4):
                plane = np.array([next(words) for _ in range(16)])
                values += (plane >> 4 * np.arange(8)[:, None] & 15) << place
            block += (
                np.where(values % 2, -1 - values // 2, values // 2) if signed else values
            ) << shift
    return table.reshape(shape[0], -1)[:, : shape[1]]


@pytest.mark.parametrize("width", [1, 128, 300])
@pytest.mark.parametrize(("dtype", "most"), [(np.int16, 14), (np.int64, 45)])
def test_a_message_adds_its_rows(width, dtype, most):
    rng, tops = np.random.default_rng(0), 1 << np.arange(most + 1)[:, None]
    table = np.vstack([rng.integers(low, tops, (len(tops), width)) for low in (0, -tops)])
    table = np.vstack([table, np.tile([*tops - 1, *-tops], width)]).astype(dtype)
    source, target = table.copy(), np.ones((len(table) + 2, width), dtype)
    messages.add(message := messages.encoded(source, 2), target)
    assert not source.any() and np.array_equal(target[2:], table + 1) and (target[:2] == 1).all()
    assert np.array_equal(plainly_read(message, target.shape), target - 1)


def test_only_what_is_not_zero_takes_room():
    table = np.zeros((50, 1280), np.int64)
    assert not len(messages.encoded(table))
    table[7, :128], table[7, 128] = -8, 1000
    assert messages.encoded(table).nbytes == 4 * (3 + 10) + 128 * (4 + 12) // 8


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cast", [Cast(2), Cast(4, 3)], ids=["full words", "hosts"])
@pytest.mark.parametrize("n_batches", [1, 3], ids=["at once", "late"])
def test_played_ranks_give_the_bits_of_one(monkeypatch, cast, n_batches):
    """Two ranks have more points of a unit than a word holds. Of twelve, some have no unit."""
    monkeypatch.setattr(shares, "LEAST_VALUES", 0)
    monkeypatch.setattr(schedule, "_AMPLE_UNITS", 0)
    rows, settings = problem(2400 * n_batches, 5, 20)[0], by_search(units=8, iterations=5)
    monkeypatch.setattr(schedule, "plan", lambda *_: schedule.Plan(n_batches, 0.5, 0.25))

    def fit(comm):
        state = em.fit(Shard.of(rows[comm.share(len(rows))], comm), settings, comm)
        return bits(state), state.memory.gathered(comm).shared, state

    alone, shared = fit(Comm()), cast.play(fit)[0]
    assert any(step.n_moves for step in alone[2].history) and alone[2].usage.max() > 600 * n_batches
    assert all(it[0] == alone[0] for it in shared)
    np.testing.assert_equal(shared[0][1], alone[1])


def test_a_late_batch_is_seen_after_the_next_and_does_not_overshoot():
    """One unit is on in all rows, so each update makes it their running mean."""
    rows = np.random.default_rng(0).normal(20, 1, (900, 6)).astype(np.float32)
    params, seen = params_of(np.full((1, 6), 15, np.float32), 1.0, 0.5), []
    engine = begun(rows, params, by_search(units=1), False)
    for first in range(3):
        plan = schedule.Plan(3, 1.0, 1e-6, is_late=first < 2)
        engine.learn(params, range(first, 900, 3), Visit(0, 1, 0, np.full(1, NONE)), plan)
        seen.append(engine.units.weights[0, :6] / engine.units.scale)
    expected = [[15] * 6, [15] * 6, rows[::3].mean(axis=0), rows.mean(axis=0)]
    np.testing.assert_allclose([*seen, params.weights[0]], expected, atol=0.02)


def test_only_large_models_are_late_and_not_at_first():
    def is_late(n_units=400, n_rows=200_000, n_batches=7, is_first=False, noise=1.0):
        params = params_of(np.ones((n_units, 1), np.float32), noise, 0.01)
        return schedule.may_be_late(params, n_rows, n_batches, is_first)

    others = {"n_units": 100, "n_rows": 20_000, "n_batches": 2, "is_first": True, "noise": [1]}
    assert is_late() and not any(is_late(**{name: it}) for name, it in others.items())


@pytest.mark.timeout(300)
@pytest.mark.parametrize("family", [SUM, POISSON], ids=str)
def test_played_ranks_share_the_update_of_other_models(monkeypatch, family):
    """The rows are too wide for a sketch to hold all, and the units fill three tiles."""
    monkeypatch.setattr(shares, "LEAST_VALUES", 0)
    rows, settings = problem_of(family, 600, 9, 150)[0], by_search(units=40, iterations=5, **family)

    def fit(comm):
        state = em.fit(Shard.of(rows[comm.share(len(rows))], comm), settings, comm)
        assert state.memory.amplitudes is None  # on the fast path
        return bits(state), state.memory.gathered(comm).shared

    alone, shared = fit(Comm()), Cast(3, 2).play(fit)[0]
    assert all(it[0] == alone[0] for it in shared)
    np.testing.assert_equal(shared[0][1], alone[1])
