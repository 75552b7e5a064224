"""The one decorator for compiled kernels, and their cache on disk."""

import gc
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.extending import overload

from mca_mpi.compiled.fragments import FragmentCompiler, LongKernelCompiler

Function = Callable[..., Any]
_PACKAGE = Path(__file__).parent.parent
_ALL: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
SUBROUTINE = _ALL | {"no_cpython_wrapper": True, "pipeline_class": FragmentCompiler}


def _cache_roots() -> Iterator[Path]:
    for variable in ("MCA_MPI_CACHE", "NUMBA_CACHE_DIR"):
        if os.environ.get(variable):
            yield Path(os.environ[variable])
    yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "mca-mpi"
    with suppress(OSError):
        # Numba unpickles its cache, so a folder that another user could fill will not do.
        shared = Path(tempfile.gettempdir()) / f"mca-mpi-{os.getuid()}"
        shared.mkdir(mode=0o700, exist_ok=True)
        status = shared.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield shared


@cache
def cache_root() -> Path | None:
    """The first writable place for compiled kernels, or None: they are then compiled each run."""
    for root in _cache_roots():
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return root
    return None


@cache
def _cache_folder(package: str) -> Path | None:
    """A folder for the kernels of one of the subpackages on this CPU.

    Numba notices a change only in a kernel's own file, not in the kernels that it calls. And it
    numbers its files by what its index already holds, so two CPU types that compiled into one
    folder at once could load each other's code.
    """
    root = cache_root()
    if root is None:
        return None
    from mca_mpi.compiled.target import cpu_features, cpu_name

    digest = hashlib.sha256(f"{cpu_name()} {cpu_features()} {numba.__version__}".encode())
    for path in sorted({*_PACKAGE.glob(f"{package}/**/*.py"), *_PACKAGE.glob("compiled/*.py")}):
        source = path.read_bytes()
        if path.parent.name in ("compiled", "parts") or b"mca_mpi.compiled.jit" in source:
            digest.update(source)
    return root / digest.hexdigest()[:16]


def _tolerate_damage(compiled: Dispatcher | CFunc) -> None:
    """A truncated cache file or a full cache disk costs a compilation, not the run."""
    store = compiled._cache
    load, save = store.load_overload, store.save_overload

    def load_overload(*args: object) -> Any:
        try:
            return load(*args)
        except Exception:
            with suppress(OSError):
                store.flush()
            return None

    def save_overload(*args: object) -> None:
        with suppress(Exception):
            save(*args)

    store.load_overload, store.save_overload = load_overload, save_overload


def keep_on_disk(compiled: Dispatcher | CFunc, function: Function) -> None:
    """Cache what is compiled from one of the package's functions."""
    folder = _cache_folder(function.__module__.split(".")[1])
    if folder is not None and not numba.config.DISABLE_JIT:
        config: Any = numba.config
        with global_compiler_lock:  # another thread's compiler would reload the configuration
            users_folder, config.CACHE_DIR = config.CACHE_DIR, str(folder)
            try:
                with suppress(RuntimeError):
                    compiled.enable_caching()
                    _tolerate_damage(compiled)
            finally:
                config.CACHE_DIR = users_folder


class _FirstCompilation(event.Listener):
    def __init__(self, tell: Callable[[], object]) -> None:
        self._waiting = [tell]

    def on_start(self, _: event.Event) -> None:
        if self._waiting:
            self._waiting.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def before_compiling(act: Callable[[], object]) -> AbstractContextManager[object]:
    """Within it, `act` is called once, when a kernel is first found not to be in the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(act))


def announcing(say: Callable[[str], object]) -> AbstractContextManager[object]:
    text = "compiling for this processor, which takes up to a minute; later runs start at once"
    return before_compiling(lambda: say(text))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python would look for cycles among the compiler's millions of objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def kernel(function: Function, **options: object) -> Function:
    """Compile on first call, without the GIL and without fast-math, and cache on disk.

    Call a kernel with one combination of argument types only: see `_cache_folder`.
    """
    dispatcher = numba.njit(nogil=True, **_ALL, **options)(function)
    keep_on_disk(dispatcher, function)
    if isinstance(dispatcher, Dispatcher):
        dispatcher.compile = _without_collection()(dispatcher.compile)
    return dispatcher


def unwrapped_kernel(function: Function) -> Function:
    """A kernel that makes no array, and so need not count references to those it is passed."""
    return kernel(function, _nrt=False)


def long_kernel(function: Function) -> Function:
    """An `unwrapped_kernel` of so many loops that unrolling them would be slow to compile."""
    return kernel(function, _nrt=False, pipeline_class=LongKernelCompiler)


def variant(function: Function, label: object) -> Function:
    """A kernel from a closure over compile-time constants, cached under its own `label`.

    They must pickle alike in every process, as numbers and modules do, and compiled functions not.
    """
    function.__qualname__ = f"{function.__name__}_{label}"
    return kernel(function)


def _plain(kind: numba.types.Type) -> numba.types.Type:
    """The type, with any number in the place of a constant."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return numba.types.BaseTuple.from_types(list(map(_plain, kind)), kind.instance_class)
    return numba.types.unliteral(kind)


def subroutine(function: Function, **options: bool) -> Function:
    """A function that only kernels call, with any types. It is cached as part of each of them."""
    dispatcher = numba.njit(**SUBROUTINE, **options)(function)
    if isinstance(dispatcher, Dispatcher):  # else each constant argument would compile it anew
        typed = dispatcher.get_call_template
        dispatcher.get_call_template = lambda kinds, named: typed(tuple(map(_plain, kinds)), named)
    return dispatcher


def unwrapped(function: Function) -> Function:
    """A subroutine that neither makes nor returns an array, and so counts no references."""
    return subroutine(function, _nrt=False)


def replaceable(usual: Function) -> Any:
    """An `unwrapped` subroutine, chosen by the `form` field of its first argument.

    `@subroutine.of(Form)` puts another in its place for a `form` of that NamedTuple class.
    """
    others: dict[type | None, Function] = {}

    def function(*arguments: object) -> None:
        raise TypeError("only a kernel can call this")

    def choose(*kinds: numba.types.Type) -> Function:
        form = kinds[0][kinds[0].fields.index("form")]
        return others.get(getattr(form, "instance_class", None), usual)

    overload(function, strict=False, jit_options=SUBROUTINE | {"_nrt": False})(choose)
    vars(function)["of"] = lambda form: lambda other: others.setdefault(form, other)
    return function


def inlined(function: Function) -> Function:
    """A subroutine that LLVM merges into its callers."""
    return subroutine(function, forceinline=True)


def viewing(function: Function) -> Function:
    """A subroutine that returns a view. An `unwrapped` one cannot, so Numba copies its code in."""
    return numba.njit(inline="always")(function)
