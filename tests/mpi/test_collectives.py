"""The collectives, which need no kernel and so are quick on many ranks."""

import math
import socket
from unittest.mock import Mock

import numpy as np
import pytest

from mca_mpi.errors import InputError
from mca_mpi.mca.published.threshold import top_k
from mca_mpi.parallel import comm as comm_module
from mca_mpi.parallel import shares
from mca_mpi.parallel.failure import together
from mca_mpi.parallel.sums import exact_sum

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(120)]


def uneven(array, comm, seed=0):
    """This rank's part of a random split, which may leave it nothing."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(array) + 1, comm.size - 1))
    return np.split(array, cuts)[comm.rank]


@pytest.mark.parametrize("k", [0, 1, 17, 50, 99, 100])
def test_threshold_with_ties(comm, k):
    values = np.random.default_rng(k).choice([-2.5, -0.0, 0.0, 1, np.nextafter(1, 2), 7e300], 100)
    expected = np.isin(np.arange(100), np.argsort(-values, kind="stable")[:k])
    assert np.array_equal(top_k(uneven(values, comm), k, 100, comm), uneven(expected, comm))


def test_exact_sum(comm):
    values = np.random.default_rng(0).standard_normal(500) * 10.0 ** np.arange(-250, 250)
    assert exact_sum(uneven(values, comm), comm) == math.fsum(values)


def test_large_buffers_go_in_pieces(comm, monkeypatch):
    monkeypatch.setattr(comm_module, "MAX_MESSAGE_BYTES", 56)
    ramp = np.arange(100.0).reshape(10, 10)
    assert np.array_equal(comm.allreduce(ramp.copy()), comm.size * ramp)
    assert np.array_equal(comm.broadcast_array(ramp + comm.rank), ramp)


@pytest.mark.parametrize("most", [56, 1 << 30])
def test_objects_of_any_size_are_gathered(comm, monkeypatch, most):
    monkeypatch.setattr(comm_module, "MAX_MESSAGE_BYTES", most)
    found = comm.allgather(np.arange(1000 * comm.rank))
    np.testing.assert_equal(found, [np.arange(1000 * rank) for rank in range(comm.size)])
    assert found[-1].flags.writeable
    np.testing.assert_equal(comm.gather(found[comm.rank]), found if comm.is_root else [])
    np.testing.assert_equal(comm.scatter(found if comm.is_root else []), found[comm.rank])


def test_parts_of_any_length_are_exchanged(comm):
    def part(source, target):
        return np.full((source + 2 * target) % 4, 100 * source + target, np.int32)

    sent = [part(comm.rank, rank) for rank in range(comm.size)]
    received = comm.exchange(np.concatenate([*sent, sent[0]]), np.array(list(map(len, sent))))
    assert received.tolist() == [it for rank in range(comm.size) for it in part(rank, comm.rank)]


def test_other_collectives_may_pass_an_exchange_that_is_under_way(comm):
    size = 1 << 18  # too many to be sent before the receiver has answered
    transfer = comm.start_exchange(np.full(size * comm.size, comm.rank), np.full(comm.size, size))
    for _ in range(comm.rank):
        transfer.advance()
    assert comm.allreduce(np.ones(1))[0] == comm.size
    assert np.array_equal(transfer.result(), np.arange(comm.size).repeat(size))
    assert not comm_module.Transfer._unfinished


@pytest.mark.parametrize(("needed", "made"), [(20, 20), (10**6, 64)])
def test_a_transfer_is_driven_by_many_calls_but_never_waited_for(needed, made):
    request = Mock(**{"Test.side_effect": lambda: request.Test.call_count >= needed})
    transfer = comm_module.Transfer(np.zeros(0), request)
    transfer.advance()
    assert request.Test.call_count == made and not request.Wait.called
    transfer.result()


@pytest.mark.parametrize("a_host", [1, 2, 3, 99])
@pytest.mark.parametrize("n_units", [1, 11])
def test_the_ranks_share_out_the_units(comm, monkeypatch, a_host, n_units):
    monkeypatch.setattr(socket, "gethostname", lambda: f"n{comm.rank // a_host}")
    monkeypatch.setattr(shares, "LEAST_VALUES", 0)
    own, ramp = comm.duplicate(), np.arange(n_units * 6).reshape(n_units, 2, 3)
    for _ in range(2):  # the second finds the communicators of the first
        team = shares.Shares(own, n_units, 3)
        whole = np.full_like(ramp, -1)
        whole[team.mine] = team.summed(ramp * (comm.rank + 1))
        expected, units = ramp * sum(range(comm.size + 1)), [n_units - 1, 0][:n_units]
        assert np.array_equal(team.picked(whole, units), expected[units])
        assert team.picked(whole, []).shape == (0, 2, 3)
        team.join(whole)
        assert np.array_equal(whole, expected)
    assert sorted(team.concatenated(np.arange(n_units)[team.mine])) == list(range(n_units))
    if comm.size > 1:
        own.mpi.Free()


def test_an_error_names_the_hosts_that_had_it(comm, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: f"n{comm.rank}")

    def agreed(error, failing):
        with pytest.raises(type(error)) as caught, together(comm), together(comm):
            if comm.rank in failing:
                raise error
        return [str(caught.value), *getattr(caught.value, "__notes__", ())]

    assert agreed(InputError("bad"), range(comm.size)) == ["bad"]
    if comm.size > 1:
        assert agreed(InputError("bad"), [1]) == ["on n1: bad"]
        assert agreed(OSError(2, "gone"), [1]) == ["[Errno 2] gone", "on n1"]
    if comm.size > 5:
        assert agreed(InputError("bad"), range(1, 6)) == ["on n1, n2, n3 and 2 more: bad"]
