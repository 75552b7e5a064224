"""The kernels on other instruction sets, and their cache."""

import platform
import subprocess

import pytest

from mca_mpi.compiled.across import sorting_network
from tests.conftest import python_command

COMPARE = """
from mca_mpi.compiled.vector import LANES
from mca_mpi.mca.settings import Settings
from tests.mca.problems import assert_iteration_matches, problem
assert LANES == 4
assert_iteration_matches(*problem(12, 25, 70), Settings(25, 10, 4, prune=0.0))
"""
INNER_LOOPS = r"""
import re
import numpy as np
from mca_mpi.compiled import jit
jit._cache_folder = lambda folder: None  # cached code cannot be inspected
from mca_mpi.mca import em
from mca_mpi.mca.kernels import errors, scores, statistics
from mca_mpi.mca.settings import Settings

for selection in ("l1", "l2", "greedy"):
    em.compile_kernels(Settings(12, 12, 4, selection=selection), 1352)
for kernel in (
    *(scores.overlaps("l1"), scores.overlaps("l2"), scores.residuals(False), errors.by_ranking(12)),
    *(statistics.add_single_unit, statistics.add_multi_unit),
):
    blocks = re.split(r"\n(?=\.LBB)", kernel.inspect_asm(kernel.signatures[0]))
    loops = [re.match(r"(?s)(\.LBB\w+):.*\sj\w+\s+\1\n", block) for block in blocks]
    loops = [loop[0] for loop in loops if loop]
    assert re.search(r"vfmadd\d+p[sd].*%[yz]mm", "".join(loops)), f"{kernel} has no vector FMA"
    for loop in loops:
        assert not re.search(r"%[yz]mm\d+, [-\d]*\(%r[sb]p\)", loop), f"{kernel} spills:\n{loop}"
"""
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")


@pytest.mark.parametrize("n", range(1, 17))
def test_the_network_sorts_every_sequence_of_bits(n):
    import numpy as np

    items = list((np.arange(1 << n) >> np.arange(n)[:, None]) & 1)
    for i, j in sorting_network(n):
        items[i], items[j] = items[i] | items[j], items[i] & items[j]
    assert (np.diff(items, axis=0) <= 0).all()


@x86
def test_plain_sse2_without_fma(python, pytestconfig):
    plain = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    done = python("-c", COMPARE, env=plain, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr


@x86
def test_inner_loops_use_vector_fma_without_spills(python):
    from mca_mpi.compiled.target import cpu_features

    if not {"avx2", "fma"} <= set(cpu_features()):
        pytest.skip("this processor has no vector FMA")
    done = python("-c", INNER_LOOPS)
    assert done.returncode == 0, done.stderr


def test_a_cache_that_is_filled_at_once_and_then_damaged(python, tmp_path, monkeypatch):
    monkeypatch.setenv("MCA_MPI_CACHE", str(tmp_path))
    script = """
import numpy as np
from mca_mpi.mca.kernels.statistics import drain
out = np.zeros((1, 1))
drain(np.full((1, 1), 3.0), 1.0, 0, 1, out)
print(out.item(), sum(drain.stats.cache_hits.values()))
"""
    command = python_command("-c", script)
    racing = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(5)]
    assert all(process.communicate(timeout=200)[0].startswith("2.0") for process in racing)
    assert python("-c", script).stdout == "2.0 1\n"
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert [python("-c", script).stdout for _ in range(2)] == ["2.0 0\n", "2.0 1\n"]
