"""Under several ranks, MCA gives the bits that one process gives."""

from dataclasses import replace

import numpy as np
import pytest

import mca_mpi
from mca_mpi.data.rows import InMemory
from mca_mpi.denoising import denoise
from mca_mpi.errors import InputError, StorageError
from mca_mpi.mca import em
from mca_mpi.mca.published import learner
from mca_mpi.mca.search import schedule
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import shares
from mca_mpi.parallel.comm import Comm, Transfer
from mca_mpi.parallel.failure import together
from tests.mca.awkward import bars, noisy, spoilt
from tests.mca.graded_problems import EVERY, graded, truth_of
from tests.mca.problems import POISSON, SUM, bits, by_search, problem, problem_of, with_holes
from tests.mpi.test_collectives import uneven

pytestmark = pytest.mark.mpi
SETTINGS = Settings(n_units=9, n_candidates=5, max_active=2, n_iterations=10)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"selection": "l1", "cut": "full", "prune": 0.0},
        {"selection": "greedy", "signed": True, "unit_priors": True},
        {"refine": True},
    ],
)
@pytest.mark.parametrize("kind", ["distinct", "duplicates", "two rows"])
def test_same_bits(comm, change, kind):
    rows, _ = problem(120)
    rows = {"distinct": rows, "duplicates": rows[np.arange(120) % 4], "two rows": rows[:2]}[kind]
    settings = Settings(**vars(SETTINGS) | change)
    shared = em.fit(Shard.of(uneven(rows, comm), comm), settings, comm)
    assert bits(shared) == bits(em.fit(Shard.of(rows, Comm()), settings, Comm()))


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (900, {}),
        (900, {"signed": True, "unit_priors": True, "max_active": 2}),
        (900, {"freeze": ("W",)}),
        (2, {}),
        (900, {"fast_paths": False}),
        (2, {"fast_paths": False}),
    ],
)
def test_same_bits_by_search_and_after_a_change_of_ranks(comm, n, options):
    rows, settings = with_holes(problem(n)[0]), by_search(units=14, iterations=7, **options)
    first, second = (Shard.of(uneven(rows, comm, seed), comm, True) for seed in (0, 1))
    state = em.fit(first, settings, comm, until=3)
    state = comm.broadcast(replace(state, memory=state.memory.gathered(comm)))
    shared = em.fit(second, settings, comm, start=state)
    assert bits(shared) == bits(em.fit(Shard.of(rows, Comm(), True), settings, Comm()))


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    ("family", "method"),
    [(SUM, "published"), (SUM, "search"), (POISSON, "search"), (SUM | POISSON, "search")],
)
def test_same_bits_of_each_family(comm, family, method, missing):
    rows = problem_of(family, 400, missing=missing)[0]
    options = {"method": method, "units": 11, "iterations": 9, "missing": missing, "refine": True}
    settings = Settings.chosen(options | family, {})
    shared = em.fit(Shard.of(uneven(rows, comm), comm, missing), settings, comm)
    assert bits(shared) == bits(em.fit(Shard.of(rows, Comm(), missing), settings, Comm()))


@EVERY
@pytest.mark.parametrize("n", [2, 300])
def test_same_bits_of_graded_causes_after_a_change_of_ranks(comm, model, n):
    rows = with_holes(truth_of(model, 3, 12).sample(range(n), 0)[0], 0.1)
    settings = graded(model, units=4, iterations=7, missing=True)
    first, second = (Shard.of(uneven(rows, comm, seed), comm, True) for seed in (0, 1))
    state = em.fit(first, settings, comm, until=3)
    state = comm.broadcast(replace(state, memory=state.memory.gathered(comm)))
    shared = em.fit(second, settings, comm, start=state)
    assert bits(shared) == bits(em.fit(Shard.of(rows, Comm(), True), settings, Comm()))


def test_an_error_on_one_rank_is_raised_on_all(comm):
    def fail_on_the_last(error):
        if comm.rank == comm.size - 1:
            raise error

    with pytest.raises(InputError, match="row 7"), together(comm):
        fail_on_the_last(InputError("row 7"))
    shard = Shard.of(uneven(problem()[0], comm), comm)
    with pytest.raises(StorageError):
        em.fit(shard, SETTINGS, comm, callback=lambda _: fail_on_the_last(StorageError()))
    stopped = em.fit(shard, SETTINGS, comm, callback=lambda _: comm.rank == comm.size - 1)
    assert len(stopped.history) == 1


@pytest.fixture
def late(monkeypatch):
    """Small models update W late, as large ones do."""
    monkeypatch.setattr(schedule, "_AMPLE_UNITS", 0)
    monkeypatch.setattr(schedule, "_AMPLE_POINTS_A_UNIT", 1)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("least", [0, 1 << 30], ids=["shared", "whole"])
@pytest.mark.parametrize("options", [{}, {"column_noise": True}, {"freeze": ("W",)}], ids=str)
def test_a_late_update_gives_the_same_bits(comm, monkeypatch, late, options, least):
    assert_the_bits_of_one(comm, monkeypatch, options, least)


@pytest.mark.timeout(300)
def test_a_file_that_fails_while_sums_travel_fails_all(comm, monkeypatch, late):
    class Failing(InMemory):
        on_disk = True

        def read(self, index, out):
            if learner.e_step._transfer and comm.rank == comm.size - 1:
                raise InputError("it vanished")
            return super().read(index, out)

    monkeypatch.setattr(shares, "LEAST_VALUES", 0)
    shard = Shard.of(InMemory(problem(600)[0][comm.share(600)]), comm)
    learner = em.open_learner(shard, by_search(units=9), em.Hardware(), comm)
    params = learner.scheduled(learner.start(None), 0).params
    learner.e_step.shard = replace(shard, rows=Failing(shard.rows[:]))
    with pytest.raises(InputError, match="it vanished"):
        learner.scheduled(params, 1)
    assert not Transfer._unfinished and comm.allgather(comm.rank) == list(range(comm.size))


GRADED = {"amplitudes": "graded"}
BY_COLUMN = [GRADED | {"column_noise": True}, GRADED | SUM, GRADED | SUM | {"missing": True}]
BY_COLUMN += [GRADED | SUM | POISSON, GRADED | POISSON, SUM | POISSON, SUM | {"fast_paths": False}]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "options", [None, {}, {"freeze": ("W",)}, SUM, POISSON, *BY_COLUMN], ids=str
)
def test_a_shared_update_gives_the_same_bits_after_a_change_of_ranks(comm, monkeypatch, options):
    assert_the_bits_of_one(comm, monkeypatch, options, 0)


def assert_the_bits_of_one(comm, monkeypatch, options, least):
    rows = np.rint(np.abs(problem(400)[0]))
    settings = SETTINGS if options is None else by_search(units=14, iterations=8, **options)
    alone = em.fit(Shard.of(rows, Comm()), settings, Comm())
    monkeypatch.setattr(shares, "LEAST_VALUES", least)
    state = None
    for seed, until in enumerate((3, None)):
        shard = Shard.of(uneven(rows, comm, seed), comm)
        state = em.fit(shard, settings, comm, start=state, until=until, hardware=em.Hardware(2))
        state = comm.broadcast(replace(state, memory=state.memory and state.memory.gathered(comm)))
    assert bits(state) == bits(alone)
    np.testing.assert_equal(*(it.memory and it.memory.shared for it in (state, alone)))


def test_states_ruled_out_in_bytes_give_the_same_bits(comm):
    rows, start = problem(90, 20, 260, sigma=1.5)
    settings = Settings(20, 8, 3, n_iterations=4, selection="l1")
    alone, shared = (
        em.fit(Shard.of(part, among), settings, among, start=start)
        for part, among in ((rows, Comm()), (uneven(rows, comm), comm))
    )
    assert bits(shared) == bits(alone)


@pytest.mark.parametrize("by", ["published", "search"])
def test_a_file_that_fails_one_rank_at_any_reading_fails_all(comm, by):
    class Failing(InMemory):
        on_disk, readings = True, 0

        def read(self, index, out):
            self.readings += 1
            if self.readings > limit and comm.rank == comm.size - 1:
                raise InputError("it vanished")
            return super().read(index, out)

    settings = by_search(units=9, iterations=6) if by == "search" else replace(SETTINGS, cut="full")
    values = with_holes(problem(60)[0], 0.05 * (by == "published"))[comm.share(60)]
    for limit in range(200):
        rows = Failing(values)
        try:
            shard = Shard.of(rows, comm, by == "published")
            em.fit(shard, settings, comm, until=3, validation=shard, warn=print)
        except InputError as error:
            assert str(error) == "it vanished"
        else:
            break
        assert comm.allgather(limit) == [limit] * comm.size
    assert 8 < limit < 199


def test_ranks_that_round_differently_still_agree(comm, monkeypatch):
    def skewed(*arguments, m_step=learner.Learner._with_new_parts):
        params = m_step(*arguments)
        return replace(params, weights=params.weights * np.float32(1 + 1e-6 * comm.rank))

    monkeypatch.setattr(learner, "platform_record", lambda: {"cpu": str(comm.rank)})
    monkeypatch.setattr(learner.Learner, "_with_new_parts", skewed)
    state = em.fit(Shard.of(uneven(problem()[0], comm), comm), SETTINGS, comm)
    assert len(set(comm.allgather(state.params.weights.tobytes()))) == 1


def test_estimator(comm):
    from mca_mpi import MCA

    rows, _ = problem(90)
    mine = uneven(rows, comm, seed=3)
    shared = MCA(9, 5, 2, 10, comm=comm.mpi).fit(mine)
    alone = MCA(9, 5, 2, 10).fit(rows)
    assert np.array_equal(shared.components_, alone.components_)
    assert shared.score(mine) == alone.score(rows)
    assert np.array_equal(shared.transform(mine), uneven(alone.transform(rows), comm, seed=3))
    with pytest.raises(ValueError, match="NaN"):
        shared.fit(rows * np.nan if comm.rank == comm.size - 1 else rows)


def test_inpainting(comm):
    image = np.random.default_rng(0).normal(100, 20, (24, 24, 1)).astype(np.float32)
    image[6:16, 6:16] = np.nan
    settings = Settings(8, 4, 3, 3, selection="greedy", signed=True)
    options = {"patch_size": 3, "max_patches": 300, "hardware": em.Hardware()}
    shared, alone = (denoise(image, settings, ranks, **options)[0] for ranks in (comm, Comm()))
    assert np.array_equal(shared, alone)


def test_denoising_a_stack(comm):
    rng = np.random.default_rng(0)
    stack = rng.poisson(5 + 40 * (np.indices((2, 26, 24, 3)).sum(0) // 5 % 2))
    options = {"mask": rng.random((26, 24)) < 0.1, "iterations": 2}
    shared = mca_mpi.denoise(stack if comm.is_root else None, comm=comm, threads=1, **options)
    assert np.array_equal(shared, mca_mpi.denoise(stack, threads=2, **options))


@pytest.mark.parametrize("parts", [{}, {"amplitudes": "graded", "combine": "sum"}], ids=str)
def test_same_bits_with_nothing_set_on_flawed_rows(comm, parts):
    rows = spoilt(noisy(bars(4, 300)[2]))[0]
    shared, alone = (
        mca_mpi.MCA(max_iter=12, n_jobs=1, comm=who, **parts).fit(mine)
        for who, mine in ((comm.mpi, uneven(rows, comm)), (None, rows))
    )
    assert bits(shared._model.state) == bits(alone._model.state)
    assert shared.n_outlying_values_ == alone.n_outlying_values_ > 0
    assert shared.path_.equals(alone.path_) and shared.choice_ == alone.choice_
