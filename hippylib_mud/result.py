"""What `solve` returns."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from .adapters import adapt
from .algorithms.confirmation import SAME_DATA
from .algorithms.derivatives import Tangent, same_misfit
from .algorithms.whitened import WhitenedModel
from .core.inputs import Floats
from .core.parallel import Comm, warn
from .core.protocols import Forward, ForwardSolveError, State, Vector
from .output.figures import FilePath
from .output.findings import Findings
from .output.storage import read_result, write_result
from .population.comparison import TableConsistency
from .population.fitted import FittedPopulation
from .prediction.prediction import Prediction
from .prediction.predictor import Predictor
from .sampling.consistency import Consistency, check_samples
from .sampling.correction import correct
from .sampling.draws import Scatter
from .sampling.effort import Effort
from .sampling.ensemble import Ensemble
from .sampling.scores import KeptData

UNCHANGED = 0.01  # relative to a spread: above the error of loose solvers, and below what a sample would show


class Result(Findings):
    """The MUD point, the updated density and their Bayesian counterparts. Methods are collective."""

    @property
    def population(self) -> FittedPopulation:
        """How the specimens of a `Population` differ from each other."""
        if self._densities is None:
            raise AttributeError("This result has no population: its model was not given a mud.Population.")
        return FittedPopulation(self._densities, self._reopened, self.linear)

    def sample_consistent(self, n: int, seed: int | None = None) -> Ensemble:
        """Samples of the true updated density: their data have the observed density in the kept directions.

        Each hits its own draw from that density, and follows the initial density along the contour of those data.
        `effort` says what that took. Any that cannot reach their data are listed in `failed`.
        """
        if self.estimate:
            return self._warn_of_failures(self.population.sample_updated(n, seed))
        return self._sample_with_scores(n, seed)[0]

    def _warn_of_failures(self, samples: Ensemble) -> Ensemble:
        if samples.failed:
            warn(
                self.everyone,
                f"{len(samples.failed)} of {len(samples)} samples did not reach their targets, first sample "
                f"{samples.failed[0]}. They stay in the ensemble, at a plausible distance, and are listed in its "
                "attribute `failed`.",
            )
        if samples.effort and not samples.effort.settled:
            warn(
                self.everyone,
                f"The samples have the right data, but their spread along the model's contours may be off: "
                f"{samples.effort}. A narrower initial density, or a lower rank, makes the contours easier to follow.",
            )
        return samples

    def _sample_with_scores(self, n: int, seed: int | None) -> tuple[Ensemble, Floats]:
        """Return consistent samples, and their data's standard normal scores in the kept directions."""
        samples, targets = self.updated.sample_with_scores(n, seed)
        with self._reopened() as (model, anchor):
            if model.forward.linear or not self.rank:
                return Ensemble(self.space, samples.block, effort=Effort()), targets
            data = KeptData(model, anchor, self.updated.primal_directions, self.singular_values)
            samples = correct(data, samples, targets, Scatter.given_scores(self.updated, targets), self.linear, seed)
        return self._warn_of_failures(samples), targets

    def check_consistency(self, samples: Iterable[Vector]) -> Consistency | TableConsistency:
        """Push samples through the true model, one forward solve each, and compare with what was observed."""
        if self.estimate:
            return self.population.check_samples(samples)
        ensemble = Ensemble.of(self.space, samples)
        with self._reopened() as (model, anchor):
            return check_samples(
                KeptData(model, anchor, self.updated.primal_directions, self.singular_values), ensemble
            )

    def predict(
        self,
        f: Callable[[Vector], Any],
        seed: int | None = None,
        *,
        confidence: float = 0.9,
        samples: int | None = None,
        distribution: str | None = None,
    ) -> Prediction:
        """Return the distribution of any quantity, measured or not, with an interval for each of its figures.

        It is that of the fitted population if the model had a table, and else that of the updated density.

        Args:
            f: From a parameter to a number, an array, or a dictionary of them, the same on every rank. Each bound
                counts a call that raises or returns NaN as beyond it.
            seed: For the samples. By default they differ from call to call.
            confidence: That of each figure's `low` and `high`.
            samples: By default enough that Monte Carlo error is small beside that of few specimens.
            distribution: "normal" or "lognormal" states the quantity's distribution. By default its shape is unknown.

        Raises:
            ValueError: If `f` fails at most samples, or its values would not fit in memory.
        """
        layout = self.space.layout
        predictor, seed = Predictor(f, layout, confidence, samples, distribution), layout.groups.seed(seed)
        if self.estimate:
            prediction = predictor.predict_for_population(self.population, seed)
        else:
            prediction = predictor.predict_for_density(lambda count: self._sample_with_scores(count, seed))
        if prediction.failures:
            warn(self.everyone, " ".join(prediction.describe_failures()))
        return prediction

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file, which `load` opens on any number of ranks. A failure leaves an earlier file whole."""
        write_result(path, self)

    @contextmanager
    def _reopened(self) -> Iterator[tuple[WhitenedModel, State]]:
        """The model at the MAP point, or at a population's centre.

        It is set up anew, so that a result holds no factorization of the PDE.
        """
        anchor = (self.updated if self.estimate else self.posterior).centre
        with self.adapter.opened():
            try:
                forward, state = deque(islice(self.adapter.routes(anchor), self.route + 1), 1).pop()
                change = self._change(forward, state)
            except ForwardSolveError as error:
                change = f"it can no longer be solved at the MAP point ({error})"
            if change:
                raise ValueError(
                    f"The model or its data have changed since this result was found: {change}. Solve again."
                )
            yield WhitenedModel(forward, self.space), state

    def _change(self, forward: Forward, state: State) -> str | None:
        """The first sign that this is not the problem that was solved."""
        if self.estimate:
            return self.estimate.find_change(forward.data, state, self.data["mud"])
        if forward.data and forward.data.readings:
            return "it now has a Population"
        if self.data and forward.data:
            deviation = self.data["deviation"]
            if forward.data.size != len(deviation):
                return f"it had {len(deviation)} data and now has {forward.data.size}"
            for what, now, then in [
                ("observed standard deviation", np.sqrt(forward.data.variances), deviation),
                ("observed mean", forward.data.observed, self.data["observed"]),
                ("prediction at the MAP point", forward.data.predict(state), self.data["map"]),
            ]:
                i = np.argmax(np.abs(now - then) / deviation)
                if abs(now[i] - then[i]) > (SAME_DATA if then is self.data["map"] else UNCHANGED) * deviation[i]:
                    return f"the {what} of datum {i} was {then[i]:.6g} and is now {now[i]:.6g}"
        if not same_misfit(state.misfit, self.map_misfit, UNCHANGED / 10, UNCHANGED):
            return f"the misfit at the MAP point was {self.map_misfit:.6g} and is now {state.misfit:.6g}"
        # A misfit near zero says nothing of the variances. The response along the kept directions does.
        if self.rank:
            unit = self.updated.directions @ (1 / self.singular_values[:, None]) / np.sqrt(self.rank)
            size = Tangent(forward, state, self.space.to_primal(unit)).size
            if not abs(size - 1) <= UNCHANGED:
                return f"the kept σ are now {size:.3g} times what they were"
        return None


def load(path: FilePath, model: Any, comm: Comm = None) -> Result:
    """The result in a file that `Result.save` wrote, for the model that it was found with. Collective."""
    return Result(**read_result(path, lambda factorize: adapt(model, factorize, comm)))
