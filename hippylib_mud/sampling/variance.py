"""Pointwise variance and trace, as sums of squares: nothing is subtracted, so nothing is negative."""

from typing import NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from ..core.blocks import CHUNK, chunks, combine
from ..core.inputs import Floats
from ..core.parallel import largest, memory_per_rank, rank_generator, total
from ..core.protocols import Coordinates

MODES_A_STAGE = 96  # three blocks: fewer leave the pilot too rough to plan by
MOST_STAGES = 8  # later modes save fewer samples than they cost
RESOLVED = 1e-10  # the relative eigenvalue of a stage's Gram matrix that round-off leaves whole


class Gaussian(Protocol):
    """A density that differs from its space's by the curvatures along some directions."""

    space: Coordinates
    directions: Floats
    curvatures: Floats

    def covariance(self, dual: Floats) -> Floats: ...

    def draw(self, count: int, generator: np.random.Generator) -> tuple[Floats, Floats]: ...


class Moments(NamedTuple):
    variance: Floats
    trace: float


def second_moments(density: Gaussian, tolerance: float, seed: int) -> Moments:
    """The estimate, unless exact values cost fewer solves."""
    with density.space.layout.groups.progress("variance", "solves") as bar:
        estimate = _estimate(density, tolerance, seed, bar) if tolerance else None
        return estimate or _exact(density, bar)


def _exact(density: Gaussian, bar: tqdm) -> Moments:
    """Unknown i has the variance ‖rest‖² + Σ c²/h, where c and rest split its unit functional along U."""
    space, layout, directions = density.space, density.space.layout, density.directions
    variance, trace = np.empty(layout.rows), 0.0
    for columns in chunks(layout.size):
        rows = np.arange(columns.start, columns.stop) - layout.start
        mine = (rows >= 0) & (rows < layout.rows)
        units = np.zeros((layout.rows, len(rows)), order="F")
        units[rows[mine], mine] = 1
        root = space.rescale(space.from_dual(units), directions, density.curvatures**-0.5)
        variance[rows[mine]] = space.squared_norms(space.resync(root))[mine]
        covariances = space.to_primal(space.rescale(root, directions, density.curvatures**-0.5))
        trace += np.sum(space.mass(units) * covariances)
        bar.update(2 * len(rows))
    return Moments(variance, sum(space.comm.allgather(float(trace))))


def _estimate(density: Gaussian, tolerance: float, seed: int, bar: tqdm) -> Moments | None:
    """Split the covariance into Nyström modes, summed exactly, and a remainder, sampled.

    N samples give the remainder to √(2/N). So modes are added for as long as they cost less than the
    samples that they save, and N then follows from the remainder's largest share of any variance.
    """
    space, layout, comm = density.space, density.space.layout, density.space.comm
    if layout.size < 16 * MODES_A_STAGE or not space.can_sample:
        return None
    generator = rank_generator(comm, seed)
    stages: list[tuple[Floats, Floats]] = []
    # The worst of so many errors lies this many standard errors out, in all but about one run in a hundred.
    worst = np.sqrt(2 * np.log(layout.size)) + 0.5
    stage_bytes = 16 * MODES_A_STAGE * largest(comm, layout.rows)
    most_stages = min(MOST_STAGES, memory_per_rank(comm) / 4 / stage_bytes)

    def remainder(block: Floats) -> Floats:
        for modes, functionals in stages:
            block -= combine(modes, layout.inner(functionals, block))
        bar.update(block.shape[1])
        return block

    def sums(block: Floats) -> Floats:
        return np.array([np.einsum("ij,ij->i", block, other) for other in (block, space.mass(block))])

    explained = np.zeros((2, layout.rows))
    before = np.inf
    while True:
        pilot = remainder(np.hstack([density.draw(CHUNK, generator)[0] for _ in chunks(MODES_A_STAGE)]))
        unexplained = np.mean(pilot**2, axis=1)
        whole = np.maximum(explained[0] + unexplained, np.finfo(float).tiny)  # an unknown may have no variance
        share = largest(comm, unexplained / whole)
        needed = 2 * (worst * share / tolerance) ** 2
        stage_cost = 3 * MODES_A_STAGE
        if needed < 2 * stage_cost or len(stages) >= most_stages or (len(stages) > 2 and before - needed < stage_cost):
            break
        before = needed
        probes = pilot / whole[:, None]  # every unknown counts alike, whatever its spread
        images = remainder(density.covariance(probes))
        values, vectors = np.linalg.eigh(layout.inner(probes, images))
        resolved = values > RESOLVED * values[-1]
        root = vectors[:, resolved] / np.sqrt(values[resolved])
        stages.append((combine(images, root), combine(probes, root)))
        explained += sums(stages[-1][0])
    if needed > 2 * layout.size:
        return None
    sampled, count = sums(pilot), MODES_A_STAGE
    while count < needed:
        sampled += sums(remainder(density.draw(CHUNK, generator)[0]))
        count += CHUNK
    variance, integrand = explained + sampled / count
    return Moments(variance, total(comm, integrand.sum(keepdims=True)).item())
