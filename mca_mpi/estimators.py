"""What the scikit-learn estimators share."""

import copy
from numbers import Integral
from typing import Any

from sklearn.base import clone
from sklearn.utils import check_random_state


def integer_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


class KeepsCommunicator:
    """A communicator cannot be copied: a clone shares it, and a pickle goes without it."""

    comm: Any

    def __sklearn_clone__(self: Any) -> Any:
        parameters = self.get_params(deep=False)
        comm = parameters.pop("comm")
        twin = type(self)(comm=comm, **clone(parameters, safe=False))
        if hasattr(self, "_sklearn_output_config"):
            twin._sklearn_output_config = copy.deepcopy(self._sklearn_output_config)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, "comm": None}
