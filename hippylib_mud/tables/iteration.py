"""Several maps or batches of data, applied one after another to the same samples."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from ..core.inputs import as_count
from ..core.progress import progress_bar
from .density_problem import DensityProblem
from .diagnostics import PredictabilityError
from .distributions import DensityLike

MAX_SWEEPS = 100


def iterate_updates(
    samples: ArrayLike,
    steps: Iterable[tuple[ArrayLike, DensityLike]],
    initial: DensityLike = None,
    weights: ArrayLike | None = None,
    sweeps: int | None = None,
) -> DensityProblem:
    """The last of a chain of updates, one for each (qoi, observed) in `steps`.

    A step disturbs the match of those before it. By default the steps are therefore swept until
    none changes the density by more than sampling noise, so that all observed densities hold at
    once; if that never happens, `PredictabilityError` is raised. `sweeps=1` takes each step once.
    """
    pairs = list(steps)
    if not pairs or any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
        raise ValueError("steps must be one or more (qoi, observed) pairs.")
    limit = MAX_SWEEPS if sweeps is None else as_count(sweeps, "sweeps")
    problem: DensityProblem | None = None
    with progress_bar("Updating", "sweeps", None if sweeps is None else limit) as bar:
        for sweep in range(1, limit + 1):
            unsettled = 0.0
            for index, (qoi, observed) in enumerate(pairs):
                try:
                    if problem is None:
                        problem = DensityProblem(samples, qoi, observed, initial, weights=weights)
                    else:
                        problem = problem.update(qoi, observed)
                except ValueError as error:
                    raise ValueError(f"steps[{index}]: {error}") from error
                if not problem.predictability:
                    raise PredictabilityError(
                        f"steps[{index}], sweep {sweep}: {problem.predictability} "
                        "Earlier steps may have narrowed the density away from this one."
                    )
                pairs[index] = qoi, problem.observed  # measurements are fitted only once
                noise = 1e-4 + 2 * problem.qoi.shape[1] ** 2 / problem.effective_size
                if problem.kl_divergence > noise:
                    unsettled = max(unsettled, problem.kl_divergence)
            bar.update()
            if problem is not None and (sweep == sweeps or (sweeps is None and not unsettled)):
                return problem
    raise PredictabilityError(
        f"After {limit} sweeps a step still moves the density by a KL divergence of {unsettled:.2g}: the "
        "observed densities contradict each other, or the maps nearly coincide. Merge steps, or set sweeps."
    )
