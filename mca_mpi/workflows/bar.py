"""A progress bar for programs and notebooks."""

import warnings
from typing import Any

from mca_mpi.workflows.call import Listener, Progress


class ProgressBar(Listener):
    """A listener that shows each fit as a bar. Pass it to a workflow as `listener`.

    The bar is a widget in a notebook that has ipywidgets, and otherwise text.
    """

    _bar: Any = None

    def step(self, progress: Progress) -> None:
        self._show(progress)
        if progress.done == progress.total:
            self.close()

    def _show(self, progress: Progress, **how: object) -> None:
        """`how` is for tqdm."""
        if self._bar is None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress not found")
                from tqdm.auto import tqdm

            form = "{bar:14} {n}/{total}  {desc}"
            self._bar = tqdm(None, progress.summary, progress.total, bar_format=form, **how)
        self._bar.n = progress.done
        self._bar.set_description_str(progress.summary)

    def close(self) -> None:
        """End the bar of a fit that was stopped."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
