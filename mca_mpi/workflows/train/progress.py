"""What a fit tells of itself."""

import math

from mca_mpi.mca.params import FitState
from mca_mpi.workflows.call import Progress


def clock_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def figures(state: FitState) -> str:
    step = state.history[-1]
    text = f"free energy {step.free_energy:.3f}  {state.params.noise}"
    text += f"  πH {state.params.causes_a_row:.3f}"
    if not math.isnan(step.validation_free_energy):
        text += f"  held-out {step.validation_free_energy:.3f}"
    return text


def progress(state: FitState, total: int) -> Progress:
    done, step, recent = len(state.history), state.history[-1], state.history[-5:]
    left = (total - done) * sum(step.seconds for step in recent) / len(recent)
    details = f"{step.seconds:.2f} s, {step.n_used:,} points"
    details += f", {step.n_moves} unit(s) moved" * bool(step.n_moves)
    return Progress(done, total, f"{figures(state)}  {clock_text(left)} left", details)
