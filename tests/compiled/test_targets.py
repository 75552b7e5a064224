"""The kernels on other instruction sets, and their cache."""

import json
import platform
import re
import subprocess

import pytest

from mca_mpi.compiled.sorting import sorting_network
from tests.conftest import python_command

COMPARE = """
from mca_mpi.compiled.vector import LANES
from mca_mpi.mca.settings import Settings
from tests.mca.problems import assert_iteration_matches, problem
assert LANES == 4
assert_iteration_matches(*problem(12, 25, 70), Settings(25, 10, 4, prune=0.0))
"""
ASSEMBLY = """
import json
from mca_mpi.compiled import jit
jit._cache_folder = lambda folder: None  # cached code cannot be inspected
from mca_mpi.mca import em
from mca_mpi.mca.published.cpu.rules import MAXIMUM
from mca_mpi.mca.published.cpu import errors
from mca_mpi.mca.published.cpu import scores
from mca_mpi.mca.published.cpu import statistics
from mca_mpi.mca.settings import Settings

for selection in ("l1", "l2", "greedy"):
    em.compile_kernels(Settings(12, 12, 4, selection=selection), 1352)
kernels = (
    *(scores.overlaps("l1"), scores.overlaps("l2"), scores.residuals(MAXIMUM)),
    *(errors.by_ranking(12), statistics.add_single_unit, statistics.add_multi_unit),
    statistics.add_every_unit,
)
print(json.dumps({k.py_func.__qualname__: k.inspect_asm(k.signatures[0]) for k in kernels}))
"""
FMA = re.compile(r"vfmadd\d+p[sd].*%[yz]mm")
ARITHMETIC = re.compile(r"vp?(fmadd|add|sub|mul|min|max)\w+\s.*%[yz]mm")
SPILL = re.compile(r"%[yz]mm\d+, [-\d]*\(%r[sb]p\)")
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


def vector_loops(assembly):
    """The innermost loops of vector arithmetic. Whether a scalar loop within one is unrolled
    depends on the processor, so a loop may span several blocks."""
    labels = {found[1]: found.start() for found in re.finditer(r"(?m)^(\.LBB\w+):", assembly)}
    jumps = re.finditer(r"\sj(?!mp)\w+\s+(\.LBB\w+)", assembly)
    spans = [(labels[jump[1]], jump.end()) for jump in jumps]
    loops = {span for span in spans if ARITHMETIC.search(assembly, *span)}
    innermost = [
        assembly[start:end]
        for start, end in loops
        if not any(start <= a and b <= end for a, b in loops - {(start, end)})
    ]
    # A jump back to a block that leaves again is only the compiler's order of blocks.
    return [loop for loop in innermost if not re.search(r"\s(jmp|ret)", loop)]


def test_a_loop_is_found_around_a_scalar_loop_and_not_around_a_vector_loop():
    inner = ".LBB0_2:\n vfmadd213ps %zmm1, %zmm2, %zmm3\n.LBB0_3:\n jne .LBB0_3\n jl .LBB0_2"
    assert vector_loops(f".LBB0_1:\n vmovups %zmm0, 8(%rsp)\n{inner}\n jl .LBB0_1") == [inner]
    assert vector_loops(".LBB0_1:\n vaddps %ymm1, %ymm2, %ymm3\n je .LBB0_2\n.LBB0_2:") == []


@x86
def test_inner_loops_use_vector_fma_without_spills(python):
    from mca_mpi.compiled.target import cpu_features

    if not {"avx2", "fma"} <= set(cpu_features()):
        pytest.skip("this processor has no vector FMA")
    done = python("-c", ASSEMBLY)
    assert done.returncode == 0, done.stderr
    for name, assembly in json.loads(done.stdout).items():
        loops = vector_loops(assembly)
        assert any(map(FMA.search, loops)), f"{name} has no vector FMA"
        for loop in loops:
            assert not SPILL.search(loop), f"{name} spills:\n{loop}"


def test_a_cache_that_is_filled_at_once_and_then_damaged(python, tmp_path, monkeypatch):
    monkeypatch.setenv("MCA_MPI_CACHE", str(tmp_path))
    script = """
import numpy as np
from mca_mpi.mca.published.cpu.statistics import drain
out = np.zeros((1, 1))
drain(np.full((1, 1), 3.0), 1.0, np.zeros(1), True, out)
print(out.item(), sum(drain.stats.cache_hits.values()))
"""
    command = python_command("-c", script)
    racing = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(5)]
    assert all(process.communicate(timeout=200)[0].startswith("2.0") for process in racing)
    assert python("-c", script).stdout == "2.0 1\n"
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert [python("-c", script).stdout for _ in range(2)] == ["2.0 0\n", "2.0 1\n"]
