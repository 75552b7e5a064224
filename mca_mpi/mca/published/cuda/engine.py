"""The host side of `kernels.cu`. The shard stays on the GPU for the whole fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from mca_mpi.data.rows import dense_blocks
from mca_mpi.errors import InputError
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.published.engine import Engine, log_evidence, precision
from mca_mpi.mca.published.states import multi_unit_states
from mca_mpi.mca.published.statistics import Statistics
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.options import flag
from mca_mpi.parallel import spans

if TYPE_CHECKING:
    import cupy

SUPPORTED = {"units", "candidates", "max_active", "iterations", "seed", "weight_noise", "cut"}
SUPPORTED |= {"selection", "greedy_rounds", "prune", "freeze", "refine", "unit_priors", "signed"}
SUPPORTED |= {"missing"}
"""The options that this back end honours. Any other must be at its default."""
_SCANS = {"greedy": "ERROR_ONLY", "l1": "L1", "l2": "L2", "joined": "JOINED"}
_KERNELS = ("take_best", "state_errors", "normalise", "add_multi_unit", "add_single_unit")
_BATCH_VALUES = 1 << 27
_SHARED_FLOATS = 10_000  # within the 48 kB of shared memory that every GPU gives a block


def _cupy(settings: Settings) -> Any:
    for attribute, option in settings.by_field().items():
        if option.name not in SUPPORTED and getattr(settings, attribute) != option.default:
            raise InputError(f"--device cuda does not support {flag(option.name)}")
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            "--device cuda needs CuPy: install the `cuda` extra, or the CuPy build for your CUDA"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(f"--device cuda: no usable GPU ({error})") from error
    return cupy


def device_name(settings: Settings) -> str:
    return _cupy(settings).cuda.runtime.getDeviceProperties(0)["name"].decode()


class CudaEngine(Engine):
    def __init__(self, shard: Shard, settings: Settings, index: int) -> None:
        super().__init__(shard, settings)
        cp = self._cp = _cupy(settings)
        self._device = cp.cuda.Device(index % cp.cuda.runtime.getDeviceCount())
        states = multi_unit_states(settings.n_candidates, settings.max_active)
        (n, width), n_units = shard.rows.shape, settings.n_units
        n_places = n_units + len(states) + 1
        self._batch = max(1, min(n, 1 << 20, _BATCH_VALUES // (n_places + width)))
        self._grid = 1 / np.spacing(self.offset)
        with self._on_device():
            self._kernels = self._compile(len(states))
            self._rows = cp.empty(shard.rows.shape, np.float32)
            for part, block in dense_blocks(shard.rows):
                self._rows[part].set(block)
            self._rows *= np.float32(self.shard.scale)
            # Members ascend, so a running maximum repeats the last one over the padding.
            self._members = cp.asarray(np.maximum.accumulate(states.members, axis=1))
            self._families = cp.asarray(states.families())
            self._sizes = cp.asarray(states.sizes)
            self._q = cp.empty((self._batch, n_places), np.float32)
            self._scores = cp.empty((self._batch, n_units), np.float32)
            self._candidates = cp.empty((self._batch, settings.n_candidates), np.int32)
            explained = self._batch if settings.selection == "greedy" else 1
            self._explanation = cp.empty((explained, width), np.float32)
            self._by_pixel = cp.zeros((2, n_units, width), np.int64)
            self._by_unit = cp.zeros((2, n_units), np.int64)

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        if wanted != EVIDENCE:
            raise InputError("--device cuda gives each point's evidence, and no more of it")
        return super().evaluate(params)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with self._device:
                yield
        except MemoryError as error:
            raise InputError(f"--device cuda: the GPU has too little memory ({error})") from error

    def _compile(self, n_states: int) -> dict[str, Any]:
        settings = self.settings
        sizes = {"H": settings.n_units, "D": self.shard.rows.shape[1], "S": n_states}
        sizes |= {"C": settings.n_candidates, "G": settings.max_active}
        sizes |= {"SIGNED": int(settings.signed), "MISSING": int(self.shard.missing)}
        sizes["CHUNK"] = min(256, max(4, (_SHARED_FLOATS // (sizes["C"] + 1) - 4) // 8 * 8))
        names = {key: f"scan_units<{_SCANS[key]}>" for key in (settings.selection, "joined")}
        names |= {name: name for name in _KERNELS}
        module = self._cp.RawModule(
            code=files(__package__).joinpath("kernels.cu").read_text("utf-8"),
            options=("--std=c++17", *(f"-D{name}={value}" for name, value in sizes.items())),
            name_expressions=list(names.values()),
        )
        return {key: module.get_function(name) for key, name in names.items()}

    def _launch(self, name: str, grid: tuple[int, ...], threads: int, *arguments: object) -> None:
        typed = tuple(np.int32(item) if isinstance(item, int) else item for item in arguments)
        self._kernels[name](grid, (threads,), typed)

    def _lap(self, stage: str) -> None:
        self._device.synchronize()
        self.clock.lap(stage)

    def _set_params(self, params: Params) -> None:
        self.clock.restart()
        self._params = params
        with self._on_device():
            self._weights = self._cp.asarray(params.weights, order="C") * np.float32(
                self.shard.scale
            )
            self._log_odds = self._cp.asarray(params.log_prior.odds)
        self._lap("packing")

    def _sweep(self, index: np.ndarray | None, signs: np.ndarray | None, found: Posterior) -> None:
        n = len(found.evidence)
        summary = np.empty((3, n))
        self.clock.restart()
        with self._on_device():
            for part in spans(n, 1, self._batch):
                y = self._rows[part if index is None else self._cp.asarray(index[part])]
                self._select(y)
                summary[:, part] = self._normalise(y)
                if signs is not None:
                    self._add(y, self._cp.asarray(signs[part], np.int32), index is None)
        found.evidence[:] = log_evidence(self._params, summary[0], summary[2])
        found.errors[:] = summary[1] / self.shard.scale**2

    def _select(self, y: "cupy.ndarray") -> None:
        settings, n = self.settings, len(y)
        tiles = (-(-n // 64), -(-settings.n_units // 64))
        greedy = settings.selection == "greedy"
        scan, taken = settings.selection, 0
        for end in (1, *settings.greedy_round_ends) if greedy else (settings.n_candidates,):
            self._launch(
                scan, tiles, 256, y, self._weights, self._explanation, n, self._q, self._scores
            )
            chosen = taken, end, self._candidates, self._explanation
            self._launch("take_best", (n,), 32, self._scores, self._weights, *chosen)
            scan, taken = "joined", end
        self._lap("selection")

    def _normalise(self, y: "cupy.ndarray") -> np.ndarray:
        n, states = len(y), (self._candidates, self._members)
        count = len(self._families)
        self._launch(
            *("state_errors", (n,), min(512, 32 * max(4, -(-count // 32))), y, self._weights),
            *(self._candidates, self._families, count, self._q),
        )
        self._lap("state errors")
        summary = self._cp.empty((3, n))
        model = self._log_odds, np.float64(precision(self._params, self.shard.scale))
        self._launch("normalise", (n,), 32, y, *states, self._sizes, *model, n, self._q, summary)
        self._lap("posterior")
        return summary.get()

    def _add(self, y: "cupy.ndarray", signs: "cupy.ndarray", count_usage: bool) -> None:
        (n, width), grid = y.shape, self._grid
        limit, single_limit = map(np.float32, self.settings.pruning_limits)
        self._launch(
            *("add_multi_unit", (n,), 128, y, self._weights, self._candidates, self._members),
            *(self._sizes, self._q, signs, limit, count_usage, grid),
            *(*self._by_pixel, *self._by_unit),
        )
        tiles = (self.settings.n_units, -(-n // 256), -(-width // 2048))
        arguments = y, self._q, signs, n, single_limit, grid, *self._by_pixel
        self._launch("add_single_unit", tiles, 256, *arguments)
        self._lap("statistics")

    def _drain(self, statistics: Statistics) -> None:
        targets = *statistics.sums, statistics.activity, statistics.usage
        with self._on_device():
            for source, target in zip((*self._by_pixel, *self._by_unit), targets, strict=True):
                (source / self._grid).get(out=target)
                source.fill(0)
