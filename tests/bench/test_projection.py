"""The played ranks count what they send, and the projection adds it up."""

import itertools

import numpy as np
import pytest

from mca_mpi.bench.mca import played
from mca_mpi.bench.mca.played import Cast, Message
from mca_mpi.bench.mca.projection import Network, Step, projected
from mca_mpi.parallel.shares import Shares

pytestmark = pytest.mark.timeout(60)


def test_a_rank_that_is_played_again_hears_and_counts_the_same():
    def work(comm):
        shares, whole = Shares(comm, 12, 4096), np.zeros((12, 4096))
        comm.log.messages.clear()
        whole[shares.mine] = shares.summed(np.full(whole.shape, comm.rank + 1.0))
        shares.join(whole)
        return whole, comm.log.messages

    results, again = Cast(3, 2).play(work)
    near, far = Message(8 * 12 * 4096, 0), Message(0, 8 * 12 * 4096)
    for whole, messages in [*results, work(again())]:
        assert (whole == 21).all() and messages == [near, far, far, near]


def test_an_error_of_one_played_rank_ends_all():
    with pytest.raises(ZeroDivisionError):
        Cast(4).play(lambda comm: comm.any(1 / (comm.rank - 2)))


def test_only_a_message_that_is_driven_between_work_has_cover(monkeypatch):
    def work(comm):
        for n_calls in range(3):
            transfer = comm.start_exchange(np.arange(2), np.ones(2, int))
            for _ in range(n_calls):
                transfer.advance()
            assert transfer.result().tolist() == [comm.rank] * 2
        return [it.cover > 0 for it in comm.log.messages[1::2]]

    again = Cast(2).play(work)[1]
    monkeypatch.setattr(played, "perf_counter", itertools.count(1).__next__)
    assert work(again()) == [False, False, True]


@pytest.mark.parametrize(("cover", "left"), [(0, 2), (1.5, 0.5), (99, 0)])
def test_work_hides_only_the_time_between_nodes(cover, left):
    assert Network(0, 1, 2, 1).seconds([Message(6, 4, cover)], 4) == 3 + left


def test_more_rows_lengthen_the_passes_but_not_the_moves():
    network = Network(1e-3, 1e6, 4, 2e6)
    alone = [Step(8, 1, []), Step(2, 1, [])]
    one = [Step(4, 0.5, [Message(8e6, 0)]), Step(1, 0.25, [Message(0, 4e6)])]
    seconds = (16 + 1) * 2 / 8 + 0.75 + (2e-3 + 4 * 3 / 4) + (1e-3 + 4 / 2)
    found = projected(alone, one, 8, 4, network)["projected speed-up"]
    assert found == pytest.approx((32 + 2 + 2) / seconds)
