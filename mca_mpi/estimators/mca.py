"""Maximal Causes Analysis as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.annotations.references import read_references
from mca_mpi.data.facts.gather import Facts
from mca_mpi.data.options import Normalisation
from mca_mpi.data.preprocess.counts import normalise
from mca_mpi.data.rows import InMemory, Rows, RowSource, canonical, is_sparse, value_blocks
from mca_mpi.errors import InputError, rewording
from mca_mpi.estimators.base import (
    Estimator,
    Matrix,
    Seed,
    Shape,
    integer_seed,
    is_mapped,
    refuse_to_replace,
    unmasked,
)
from mca_mpi.estimators.coarser import Reducible
from mca_mpi.estimators.images import OfImages
from mca_mpi.mca.inference import infer, mass_held
from mca_mpi.mca.method import CODES, EVIDENCE, Posterior, Wanted
from mca_mpi.mca.outliers.marks import as_mask, counted
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import (
    AUTO,
    PUBLISHED_ONLY,
    Hardware,
    Settings,
    choose_method,
    unset_parts,
)
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.suitability import data_faults, refuse_unsuited
from mca_mpi.options import whole
from mca_mpi.parallel import Comm, together
from mca_mpi.parallel.launch import usable_cores
from mca_mpi.parallel.sums import exact_sum
from mca_mpi.parts.noise import Noise
from mca_mpi.parts.prior import Prior
from mca_mpi.parts.rule import Rule
from mca_mpi.store.initial import checked_params, matched_by_name, parts_in, read_params
from mca_mpi.store.model import Model, model_path, read_model, read_usable, write_model
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.train.config import (
    Undecided,
    init_digest,
    left_unset,
    parts_of,
    parts_of_start,
)
from mca_mpi.workflows.train.data import new_model
from mca_mpi.workflows.train.job import Prepared, Task
from mca_mpi.workflows.train.pinned import pin, with_their_parts

_IF_MISSING = "pass missing=True to treat them as unobserved"


class MCA(OfImages, Reducible):
    """Maximal Causes Analysis: finds the hidden causes of the rows, and their strengths.

    Parameters
    ----------
    n_components : int, "auto" or None
        The number of units, H. Those that the data does not need stay unused. None: "auto" for
        `fit` under search, that of `init`, or else 100.
    method : "search", "published" or None
        None: search, unless an option that only the published method has is set. It may be changed
        after the fit, for inference.
    combine : "max", "sum", a `Rule` or None
        How the causes of a row combine. For this and the next two, None lets `fit` choose from the
        data under search. Otherwise it is the first of the values.
    noise_model : "gaussian", "poisson", "negative-binomial", a `Noise` or None
        The last two are for raw counts, and need search.
    amplitudes : "binary", "graded", a `Prior` or None
        Whether causes are on or off, or come in strengths.
    row_sizes : bool or None
        Whether each row has a factor on its mean, such as a cell's depth. None: for counts.
    column_noise : bool or None
        Whether each column has a baseline and a level of Gaussian noise. None: in `fit`, by search.
    outliers, thin : bool or None
        Whether values and rows that no cause explains are left out, and whether needless units stay
        unused. None: likewise.
    known : path, DataFrame, array or None
        Reference causes, matched by feature name. They are held fixed as the first units.
    missing : bool
        NaN and masked values are unobserved, and `reconstruct` fills them. It may be changed after
        the fit.
    n_candidates, max_active : int or None
        H′ and γ: a point's states combine up to γ of its H′ best units. None: 10 and 4, or as near
        as the other sizes allow. Search has no H′, and a cap only for filtered images.
    selection : "l2", "l1", "greedy" or None
        How candidates are chosen. None: "l2", or "greedy" for a signed model or a sum.
    refine : bool
        Recycle dead and duplicate units and split overloaded ones. Ignored if W is frozen.
    random_state : int, RandomState or None
        An integer gives the result of `mca-mpi run --seed`. Under MPI, rank 0's value counts.
    comm : mpi4py communicator or None
        With one, `fit` and `score` are collective, and each rank passes its own rows, possibly
        none. A clone keeps the communicator; a pickle drops it.
    device : "cpu" or "cuda"
    init : path, (W, sigma, pi) or None
        Parameters to start from: W, those of the noise, and those of the prior. For counts,
        the background takes the place of sigma.
    n_jobs : int or None
        Threads; -1 is every core. None: every core, or one under an MPI launcher.
    callback : callable or None
        Called as `callback(estimator)` after each iteration, with the fitted attributes up to
        date. A true result stops the fit.
    checkpoint : path or None
        A run's folder, as for `mca-mpi run --out`. The same fit resumes from it, or finds itself
        finished. Another is refused, unless `fit` or `fit_images` is given `overwrite=True`.
        Ctrl-C then ends the iteration and writes a checkpoint before it raises.
    checkpoint_every : float or str
        Seconds, or "15m".
    progress : bool or None
        Show a bar. None: in a notebook.

    Attributes
    ----------
    components_ : ndarray of shape (H, D)
        The fields, W. For graded counts each sums to 1, so an amplitude is a number of counts.
    sigma_ : float
        A typical level of Gaussian noise. NaN for counts.
    noise_levels_, baseline_ : ndarray of shape (D,)
        Each column's standard deviation, and its value without any cause. None for counts.
    background_ : ndarray of shape (D,)
        The rates of a row without causes. None under Gaussian noise.
    dispersion_ : float
        Of negative binomial noise, whose variance is mean + dispersion · mean². Else None.
    size_spread_ : float
        The standard deviation of the log of a row's size.
    slab_mean_, slab_variance_, negative_share_ : ndarray of shape (H,)
        For graded causes: the moments of the log of an amplitude's magnitude, and how often the
        amplitude is negative.
    amplitudes_, combine_, noise_model_ : str
        The model's parts.
    pi_ : float, or ndarray of shape (H,) with `unit_priors`
        The prior probability that a cause is on.
    unit_pi_ : ndarray of shape (H,)
        That of each unit. It is 1e-9 for an unused one.
    n_components_ : int
    choice_ : str or None
        Which parts the data chose, and by what margin.
    path_ : pandas.DataFrame
        Under "auto", a row for each `n_components` that `reduce` can give, with its `evidence`, its
        `score` (that less the cost of the fields, both in nats a row) and its `causes_a_row`.
    stability_ : ndarray of shape (H,), or None without `replicates`
        From 0 to 1: how well each cause comes back in refits.
    n_outlying_values_, n_outlying_rows_ : int
        What the fit left out.
    outlier_limits_ : ndarray of shape (D,)
        The nats that a value must lose to be an outlier.
    usage_ : ndarray of shape (H,)
        Σ_n q(s_h = 1) in the last E-step.
    history_ : dict of ndarray
        `free_energy`, `sigma`, `pi` and the rest of model.h5's history, an entry an iteration.
    n_iter_ : int
        The iterations done.

    Examples
    --------
    >>> X = 10 * np.random.default_rng(0).binomial(1, 0.3, (500, 3)).repeat(4, axis=1)
    >>> model = MCA(3).fit(X + np.random.default_rng(1).normal(size=X.shape))
    >>> model.transform(X).shape
    (500, 3)
    """

    _SETTINGS = Settings
    _RENAMED = Estimator._RENAMED | {"n_units": "n_components", "n_iterations": "max_iter"}

    def __init__(
        self,
        n_components: int | str | None = None,
        n_candidates: int | None = None,
        max_active: int | None = None,
        max_iter: int = 40,
        selection: str | None = None,
        refine: bool = True,
        random_state: Seed = 0,
        comm: object = None,
        *,
        greedy_rounds: int = 1,
        weight_noise: float = 0.005,
        cut: str = "ramp",
        prune: float = 1e-4,
        freeze: str | Sequence[str] = (),
        unit_priors: bool = False,
        signed: bool = False,
        init: str | Path | Sequence[ArrayLike] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        callback: Callable[["MCA"], object] | None = None,
        method: str | None = None,
        combine: str | type[Rule] | None = None,
        noise_model: str | type[Noise] | None = None,
        missing: bool = False,
        checkpoint: str | Path | None = None,
        checkpoint_every: float | str = 60,
        progress: bool | None = None,
        amplitudes: str | type[Prior] | None = None,
        fast_paths: bool | None = None,
        row_sizes: bool | None = None,
        column_noise: bool | None = None,
        outliers: bool | None = None,
        thin: bool | None = None,
        replicates: int = 0,
        known: Any = None,
    ) -> None:
        self._remember(locals())

    def fit(
        self,
        X: Matrix,
        y: None = None,
        *,
        validation: Matrix | None = None,
        overwrite: bool = False,
        layer: str | None = None,
        groups: Any = None,
    ) -> Self:
        """Learn from some rows.

        Parameters
        ----------
        X : array-like, sparse matrix or AnnData of shape (n, D)
            Under MPI, this rank's rows.
        y : None
            Ignored.
        validation : array-like or sparse matrix, optional
            Rows to score after each iteration.
        overwrite : bool
            Start again, whatever the checkpoint's folder holds.
        layer : str or None
            Of an AnnData: a layer, "raw" or "X". The other methods then read the same.
        groups : array-like of shape (n,), or str, optional
            Each row's batch, or its key in an AnnData's `obs`. Each batch gets a background.

        Returns
        -------
        MCA
            This estimator.
        """
        comm = Comm(self.comm)
        with together(comm), self._in_own_words():
            given = self._chosen_options(groups is not None)
            start = self._start(given)
            defaults = {"units": start.n_units, **parts_of_start(start)} if start else {}
            settings = Settings.chosen(given, defaults, of_matrix=True)
            rows = self._unchecked_rows(self._take_layer(X, layer), settings, reset=True)
            other_rows = (
                None if validation is None else self._rows(validation, settings, "validation")
            )
            features, (n_rows, width) = tuple(getattr(self, "feature_names_in_", ())), rows.shape
            if start:
                _check_shape(start, settings.n_units, width)
                start = matched_by_name(start, self.init, features)
            known = labels = None
            if self.known is not None:
                known = read_references(self.known, features or None, width, "--known")
            if groups is not None:
                within = X if hasattr(X, "obs") else None
                labels = read_labels(groups, n_rows, None, within, "--groups")
        settings, start, given, known = comm.broadcast((settings, start, given, known))
        if len(set(comm.allgather((width, validation is None, groups is None)))) > 1:
            raise InputError(
                "the ranks differ in X's number of columns, or in having `validation` or `groups`"
            )
        data = self._dataset(X, rows, comm)
        data = replace(data, facts=data.known(comm, settings.outliers, np.float32))
        with together(comm), self._in_own_words():
            _check_values(rows, settings, "X", data.facts)
        shard = Shard.of(rows, comm, settings.missing, data.facts)
        faults, about = (
            data_faults(data, shard, settings, comm),
            (data.description, shard.facts.fingerprint),
        )
        shard, of_pins = pin(shard, known, labels, settings, comm)
        held_out = None if other_rows is None else Shard.of(other_rows, comm, settings.missing)

        def task_of(call: Call, stored: Mapping[str, Any]) -> Task:
            chosen = Settings.chosen(given, left_unset(stored), True) if stored else settings
            config = chosen.to_options() | {"init_digest": init_digest(start)} | of_pins
            model = new_model(config, shard, held_out, *about, comm)
            undecided = None if start else Undecided(unset_parts(given, chosen), given, {})
            return Task(config, start, lambda: Prepared(model, shard, held_out, data), undecided)

        with self._in_own_words():
            faults += self._learn({"overwrite": overwrite}, task_of)
        self._warn(faults, ConvergenceWarning)
        return self

    def transform(self, X: Matrix, *, layer: str | None = None) -> np.ndarray:
        """The posterior mean of each amplitude. For binary causes that is their probability.

        Parameters
        ----------
        X : array-like, sparse matrix or AnnData of shape (n, D)
        layer : str or None
            Of an AnnData. None: that of the fit.

        Returns
        -------
        ndarray of shape (n, H)
        """
        return _typed_like(X, self._infer(self._chosen(X, layer), CODES).codes)

    def presence(self, X: Matrix) -> np.ndarray:
        """The posterior probability that each cause is on.

        Returns
        -------
        ndarray of shape (n, H)
        """
        return _typed_like(X, self._infer(X, Wanted(marginals=True)).marginals)

    def outlier_mask(self, X: Matrix) -> np.ndarray:
        """Which values are outliers. The other methods treat those as missing.

        Returns
        -------
        bool ndarray of shape (n, D)
            An outlying row is true throughout.
        """
        found = self._infer(X)
        return as_mask(found.outliers, (len(found.evidence), self.n_features_in_))

    def standard_errors(self, X: Matrix) -> np.ndarray:
        """The posterior standard deviation of each amplitude, doubt of its presence included.

        Returns
        -------
        ndarray of shape (n, H)
        """
        found = self._infer(X, CODES)
        if found.amplitudes.shape[1]:
            return _typed_like(X, found.standard_errors)
        return _typed_like(X, np.sqrt(np.maximum(found.marginals * (1 - found.marginals), 0)))

    def inverse_transform(self, X: Matrix) -> np.ndarray:
        """The noise-free rows of some causes.

        Parameters
        ----------
        X : array-like of shape (n, H)
            Each entry scales its unit's field.

        Returns
        -------
        ndarray of shape (n, D)
        """
        params, X = self._params(), unmasked(X, "a cause cannot be missing")
        causes = check_array(X, dtype=[np.float64, np.float32], ensure_min_samples=0)
        if causes.shape[1] != (n_units := params.n_units):
            raise InputError(f"X has {causes.shape[1]} columns, but there are {n_units} causes")
        return params.mean(causes)

    def reconstruct(self, X: Matrix) -> np.ndarray:
        """The posterior mean of each noise-free row, also where X is missing.

        Returns
        -------
        ndarray of shape (n, D)
        """
        return self._infer(X, Wanted(means=True)).means

    def score_samples(self, X: Matrix) -> np.ndarray:
        """Each row's evidence in nats: a lower bound on its log-likelihood.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._infer(X).evidence

    def score(self, X: Matrix, y: None = None) -> float:
        """The free energy: the mean evidence, over all ranks' rows."""
        comm = Comm(self.comm)
        with together(comm):
            evidence = self.score_samples(X)
        return exact_sum(evidence, comm) / sum(comm.allgather(len(evidence)))

    def top_states(self, X: Matrix, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k likeliest states. Search knows up to 64.

        Returns
        -------
        states : bool ndarray of shape (n, k, H)
        probabilities : ndarray of shape (n, k)
        """
        found = self._infer(X, Wanted(n_states=_count("k", k)))
        states = np.zeros((*found.states.shape[:2], len(self.components_) + 1), bool)
        np.put_along_axis(states, found.states, True, axis=2)  # the padding marks a further column
        return states[..., :-1], np.exp(found.log_probabilities)

    def truncation_mass(self, X: Matrix) -> np.ndarray:
        """The posterior mass that each row's states hold.

        Returns
        -------
        ndarray of shape (n,)
            Exact for up to 16 units. Beyond that an upper bound, measured against more states.
        """
        params, settings, threads = self._for_inference()
        with self._in_own_words():
            return np.exp(mass_held(self._new_rows(X, settings), params, settings, threads)[0])

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, noise: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the model.

        Parameters
        ----------
        n_samples : int
        random_state : int, RandomState or None
            None: the estimator's.
        noise : bool
            Whether to add the noise.

        Returns
        -------
        rows : ndarray of shape (n_samples, D)
        causes : ndarray of shape (n_samples, H)
        """
        seed = integer_seed(self.random_state if random_state is None else random_state)
        params, indices = self._params(), range(_count("n_samples", n_samples))
        return params.sample(indices, seed, noise)

    def save(self, path: str | Path, *, overwrite: bool = False, shape: Shape = None) -> None:
        """Write the model.h5 of `mca-mpi run`. Any rank may call this, or all.

        Parameters
        ----------
        path : path
            A file, or a folder for `model.h5`.
        overwrite : bool
            Whether another model's file may be replaced.
        shape : (height, width) or None
            Lets a report draw the units as pictures; if D is twice their size, as ON minus OFF.
        """
        path, model = model_path(path), self._current(shape)
        refuse_to_replace(path, overwrite, lambda: _holds(path, model.params))
        write_model(path, model)

    @classmethod
    def load(cls, path: str | Path, **parameters: Any) -> Self:
        """A fitted estimator from a model.h5 or a run's folder.

        If the run had `--library-size` or `--log1p`, its methods take raw counts and apply those.

        Parameters
        ----------
        path : path
        **parameters
            Of the estimator, in the place of the stored ones.
        """
        model = read_usable(path, lambda text: warnings.warn(text, stacklevel=4))
        settings = model.settings.for_units(model.params.n_units)
        given = cls(**parameters)._options_given("inference")
        if (method := choose_method(given, settings.all_options())) != settings.method:
            with rewording(cls._words()):
                settings = settings.for_inference({"method": method})
        stored = {cls._RENAMED.get(key, key): getattr(settings, key) for key in Settings.by_field()}
        stored["n_components"] = AUTO if model.config.get("units") == AUTO else settings.n_units
        if settings.method == "search":
            cap = settings.max_active if settings.is_capped else None
            stored |= {"n_candidates": None, "selection": None, "max_active": cap}
        estimator = cls(**stored | parameters)
        estimator._adopt(model)
        if model.description.feature_names:
            estimator.feature_names_in_ = np.array(model.description.feature_names, object)
        return estimator

    def _adopt(self, model: Model) -> None:
        self._model = replace(model, state=replace(model.state, memory=None))
        params, steps = model.params, model.state.history
        for name, value in params.shown(model.settings).items():
            setattr(
                self, _attribute(name), value if value is None or np.ndim(value) else float(value)
            )
        self.usage_, self.n_iter_ = model.state.usage, len(steps)
        self.history_, settings = model.history, model.settings
        self.amplitudes_, self.combine_ = settings.amplitudes, settings.combine
        self.noise_model_, self.n_components_ = settings.noise_model, params.n_units
        self.choice_, self.stability_ = model.config.get("choice"), model.stability
        self.n_outlying_values_, self.n_outlying_rows_ = counted(model.state.outliers)
        self._n_features_out, self.n_features_in_ = params.weights.shape

    def _options_given(self, role: str | None = None) -> dict[str, Any]:
        """An option of the published method that is at its default does not ask for that method."""
        given, usual = self._given(role), self._defaults()
        idle = {name for name in PUBLISHED_ONLY if given.get(name) == usual.get(name)}
        return {name: value for name, value in given.items() if name not in idle}

    def _chosen_options(self, has_groups: bool = False) -> dict[str, Any]:
        given = self._options_given() | {"device": self.device}
        given["refine"] = given["refine"] and "W" not in given["freeze"]
        if has_groups or self.known is not None:
            option = "--groups" if has_groups else "--known"
            if self.init is not None:
                raise InputError(f"{option} cannot go with --init")
            return with_their_parts(given, option)
        return given

    def _hardware(self) -> Hardware:
        threads = self.n_jobs
        if isinstance(threads, Integral) and int(threads) < 0:
            threads = max(1, usable_cores() + 1 + int(threads))
        return Hardware.chosen({"threads": threads, "device": self.device})

    def _for_inference(self) -> tuple[Params, Settings, int]:
        """The fitted model under the truncation that is set now, and the threads."""
        params = self._params()
        with self._in_own_words():
            given, fitted = self._given("inference"), self._model.settings.for_units(params.n_units)
            given["method"] = choose_method(self._options_given("inference"), fitted.all_options())
            if given["method"] == "search":
                given = {name: given[name] for name in given.keys() - PUBLISHED_ONLY}
            return params, fitted.for_inference(given), self._hardware().threads

    def _start(self, given: Mapping[str, Any]) -> Params | None:
        if self.init is None:
            return None
        if isinstance(self.init, str | Path):
            return read_params(self.init, parts_of({**parts_in(self.init), **given}))
        names = (parts := parts_of(given)).start_parameters
        if not (isinstance(self.init, tuple | list) and len(self.init) == len(names)):
            raise InputError(f"init must be a path or ({', '.join(names)})")
        arrays = (unmasked(it, "init cannot have missing values") for it in self.init)
        return checked_params(dict(zip(names, arrays, strict=True)), parts, "init")

    def _unchecked_rows(self, X: Matrix, settings: Settings, reset: bool = False) -> RowSource:
        """An array, a CSR array, or `Rows`: of a backed AnnData, or that convert a memory map."""
        X = unmasked(X, None if settings.missing else _IF_MISSING)
        how: dict[str, Any] = {"dtype": None} if is_mapped(X) else {"dtype": "f4", "order": "C"}
        how |= {"accept_sparse": "csr", "ensure_min_samples": self._least_rows}
        rows = self._validated(X, reset=reset, compact=True, ensure_all_finite=False, **how)
        return canonical(rows) if is_sparse(rows) else InMemory(rows) if is_mapped(X) else rows

    def _rows(self, X: Matrix, settings: Settings, name: str = "X") -> RowSource:
        _check_values(rows := self._unchecked_rows(X, settings), settings, name)
        return rows

    def _new_rows(self, X: Matrix, settings: Settings) -> RowSource:
        """Counts are normalised as those of a loaded run were."""
        rows, steps = self._rows(X, settings), self._model.description.normalisation
        if not steps:
            return rows
        own = rows if isinstance(rows, Rows) else rows.copy()
        return normalise(own, Normalisation.from_options(steps), "X", Comm())[0]

    def _params(self) -> Params:
        check_is_fitted(self, "components_")
        settings = self._model.settings
        values = {name: getattr(self, _attribute(name)) for name in settings.parameters}
        return checked_params(values, settings, "the fitted model")

    def _infer(self, X: Matrix, wanted: Wanted = EVIDENCE) -> Posterior:
        params, settings, threads = self._for_inference()
        with self._in_own_words():
            rows = self._new_rows(X, settings)
        return infer(rows, params, settings, wanted, threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(self.missing)
        tags.input_tags.positive_only = self.noise_model in ("poisson", "negative-binomial")
        return tags


def _check_values(
    rows: RowSource, settings: Settings, name: str, facts: Facts | None = None
) -> None:
    """Local. The rows are read only if their `facts` are unknown, or show a fault."""
    is_fine = facts and not len(facts.not_finite(settings.missing))
    for values in () if is_fine else value_blocks(rows):
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                raise InputError(f"Input {name} contains infinity or a value too large for float32")
            if not settings.missing:
                raise InputError(f"Input {name} contains NaN values: {_IF_MISSING}")
    refuse_unsuited(rows, settings, name, facts=facts)


def _check_shape(start: Params, *shape: int) -> None:
    if start.weights.shape != shape:
        raise InputError(f"init has W of shape {start.weights.shape}, not {shape}")


def _typed_like(X: Matrix, values: np.ndarray) -> np.ndarray:
    return values if getattr(X, "dtype", None) == np.float32 else values.astype(float)


def _attribute(parameter: str) -> str:
    return "components_" if parameter == "W" else f"{parameter}_"


def _count(name: str, value: int) -> int:
    if not whole().accepts(value):
        raise InputError(f"{name} must be an integer >= 1, not {value!r}")
    return int(value)


def _holds(path: Path, params: Params) -> bool:
    """Whether the file has these very parameters, as when another rank has just saved them."""
    return init_digest(read_model(path).params) == init_digest(params)
