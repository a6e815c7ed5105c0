"""One sample's way to its contour, from its own Gaussian draw or from another with the same target."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import State
from .contours import Contours, Sample
from .gaussian import LowRankGaussian
from .scores import Scores
from .shortest import move, solvable
from .tilt import Tilt, tilt

TILT_REPAID = 3  # samples for each solve of a tilt, which saves about half a draw a sample


class Scatter(NamedTuple):
    """The Gaussian form, given a sample's target."""

    centre: Floats
    """Of all samples. The model can be solved there."""
    mean: Callable[[int], Floats]
    deviation: Callable[[np.random.Generator], Floats]
    covariance: Callable[[Floats], Floats]
    """The deviations', times a dual block."""

    @classmethod
    def given_scores(cls, gaussian: LowRankGaussian, scores: Floats) -> Scatter:
        return cls(
            gaussian.centre,
            lambda index: gaussian.centre + gaussian.shift(scores[:, [index]]),
            lambda generator: gaussian.draw(1, generator, np.zeros((len(scores), 1)))[0],
            gaussian.covariance_given_scores,
        )


class Draws:
    """Samples are known by their numbers. Those beyond the last reuse the targets, to fill up a pilot."""

    def __init__(self, data: Scores, drawn: Floats, targets: Floats, scatter: Scatter, seed: int | None) -> None:
        self._data, self._drawn, self._targets, self._scatter = data, drawn, targets, scatter
        self._layout, self.count = data.model.space.layout, drawn.shape[1]
        self._seed, self._passes = self._layout.groups.seed(seed), 0
        self._latest_mean = lru_cache(maxsize=1)(scatter.mean)  # each of a sample's proposals needs it twice
        self.contours = Contours(data)
        price = max(len(targets), data.model.forward.pull_price)
        repaid = TILT_REPAID * price <= self.count and len(targets) < self._layout.size
        self._tilt = tilt(self.contours, scatter.centre, scatter.covariance) if repaid else Tilt.none(scatter.centre)

    def each[T](self, task: str, work: Callable[[int, np.random.Generator], T], indices: Sequence[int]) -> list[T]:
        """Shared between the groups. A sample's random stream does not depend on which group takes it."""
        self._passes += 1

        def with_stream(place: int) -> T:
            key = (self._layout.comm.rank, self._passes, indices[place])
            return work(indices[place], np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key)))

        with self._layout.groups.progress(task, "samples", len(indices)) as bar:
            return self._layout.groups.share(with_stream, len(indices), bar)

    def luck(self, generator: np.random.Generator) -> float:
        """−log of a uniform number, the same on all of a group's ranks."""
        return self._layout.comm.bcast(generator.exponential())

    def linear_weight(self, index: int) -> float:
        """What the weight owes to the target alone, to first order in the model's curvature."""
        mean = self._mean(index)
        volume = self._layout.inner(self._tilt.volume, mean - self._scatter.centre).item()
        return self.contours.log_initial(mean) + volume

    def excess(self, samples: list[Sample]) -> Floats:
        """The weights beyond that, of those among the first samples that hit."""
        return np.array([sample.weight - self.linear_weight(i) for i, sample in enumerate(samples) if sample.hit])

    def start(self, index: int, generator: np.random.Generator) -> Sample:
        """From the sample's own draw. If steps along U fail, the shortest steps take over."""
        drawn = self._drawn[:, [index]] if index < self.count else self._fresh(index, generator)
        return self._approach(index, drawn + self._tilt.shift) or self._unweighed(
            drawn, lambda state: move(self._data, state, self._target(index))
        )

    def moved(self, index: int) -> Sample:
        """From the sample's own draw, with the anchor's slopes for as long as they serve."""
        slopes, target = self.contours.anchor_slopes, self._target(index)
        return self._unweighed(
            self._drawn[:, [index]] + self._tilt.shift, lambda state: self.contours.land(state, slopes, target)
        )

    def propose(self, index: int, generator: np.random.Generator, last: Floats, memory: float = 0) -> Sample | None:
        """A Crank-Nicolson step, which leaves φ(b) invariant on any mesh. With no memory it is a new draw."""
        mean = self._mean(index) + self._tilt.shift
        proposal = mean + memory * (last - mean) + np.sqrt(1 - memory**2) * self._scatter.deviation(generator)
        return self._approach(index, proposal)

    def redrawn(self, samples: list[Sample], indices: Sequence[int], looks: int) -> Floats:
        """A row for each of these samples: its weight, and those of so many new draws for its target."""

        def weights(index: int, generator: np.random.Generator) -> list[float]:
            others = (self.propose(index, generator, samples[index].parameter) for _ in range(looks))
            return [samples[index].weight, *(other.weight if other else -np.inf for other in others)]

        return np.reshape(self.each("pilot", weights, indices), (-1, looks + 1))

    def finish(self, index: int, place: Sample) -> Sample:
        if place.pending is None:
            return place
        state, hit = self.contours.land(*place.pending, self._target(index))
        self._data.require_truthful(state)
        return place._replace(parameter=state.parameter, hit=hit, pending=None)

    def _approach(self, index: int, shifted: Floats) -> Sample | None:
        """Its weight leaves out what the shift has already done."""
        sample = self.contours.approach(shifted, self._target(index))
        done = self._layout.inner(self._tilt.along, shifted - self._mean(index)).item()
        return sample and sample._replace(weight=sample.weight - done)

    def _target(self, index: int) -> Floats:
        return self._targets[:, [index % self.count]]

    def _mean(self, index: int) -> Floats:
        return self._latest_mean(index % self.count)

    def _fresh(self, index: int, generator: np.random.Generator) -> Floats:
        return self._mean(index) + self._scatter.deviation(generator)

    def _unweighed(self, drawn: Floats, way: Callable[[State], tuple[State, bool]]) -> Sample:
        """A draw at which the model cannot be solved counts as failed, wherever it ends."""
        start = solvable(self._data, drawn, self._scatter.centre)
        state, hit = way(start)
        self._data.require_truthful(state)
        return Sample(state.parameter, hit and start.parameter is drawn)
