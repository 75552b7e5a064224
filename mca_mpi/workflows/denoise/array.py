"""`mca_mpi.denoise`: an array in, an array out."""

from functools import cache

import numpy as np
import numpy.typing as npt

from mca_mpi.data.images.stack import array_stack
from mca_mpi.errors import InputError, rewording
from mca_mpi.options import by_name, flag
from mca_mpi.parallel import on_root
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.denoise.frames import check_room, restore_stack
from mca_mpi.workflows.denoise.model import claim_model, open_restorer
from mca_mpi.workflows.denoise.subject import Subject, check_options
from mca_mpi.workflows.options import DENOISE_ARRAY
from mca_mpi.workflows.output import exclusive

_NAMES = {flag(name): name for name in (*by_name(DENOISE_ARRAY), "mask")}


def _subject(array: npt.ArrayLike, mask: npt.ArrayLike | None, call: Call) -> Subject:
    stack = array_stack(np.asarray(array), "the array").named(call["axes"], "the array")
    missing = None
    if mask is not None:
        marked, shape = np.asarray(mask) != 0, stack.values.shape
        plane = tuple(shape[stack.axes.index(axis)] for axis in "YX")
        if marked.shape not in (shape, plane):
            raise InputError(f"--mask has shape {marked.shape}, which is not {shape} or {plane}")
        whole = marked.shape == shape
        missing = type(stack)(marked, stack.axes).frames() if whole else marked[None, ..., None]
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        own = type(stack)(np.ma.getmaskarray(array), stack.axes).frames()
        missing = own if missing is None else own | missing
    check_options(call, missing is not None)
    claim_model(call)
    return Subject("the array", stack, missing, call)


@exclusive
def denoise(
    array: npt.ArrayLike, *, mask: npt.ArrayLike | None = None, **options: object
) -> np.ndarray:
    """Denoise or inpaint an image or a stack, learning from it alone.

    Parameters
    ----------
    array : array-like
        The last two axes are rows and columns, or the two before a last axis of at most four
        channels; three are red, green and blue. `axes="TCYX"` says otherwise.
    mask : array-like, optional
        True where a pixel is missing, in the shape of the array or of one plane. A masked array
        brings its own.
    **options
        The flags of `mca-mpi denoise` for the image, the noise and the model. With `comm`, every
        rank calls, rank 0's array counts, and all get the result.

    Returns
    -------
    ndarray
        Of the same shape: float64 for float64, and otherwise float32.
    """
    with rewording(_NAMES):
        call = Call(DENOISE_ARRAY, options)
        subject = cache(lambda: _subject(array, mask, call))
        is_double = on_root(call.comm, lambda: subject().frames.dtype == np.float64)
        dtype = np.dtype(np.float64 if is_double else np.float32)
        check_room(call, subject, lambda: dtype)
        restorer = open_restorer(call, 1, lambda _: subject())
        frames = restore_stack(call, restorer, subject, lambda: dtype)
        return on_root(
            call.comm, lambda: np.ascontiguousarray(subject().stack.holding(frames).values)
        )
