"""Simulated campaigns: specimens from a known population, measured through the problem's own forward solve."""

import dolfin as dl
import hippylib as hp
import numpy as np

from ..core.inputs import Floats
from ..core.parallel import rank_generator
from ..fenics.vectors import Vector, layout_of


def matern(V: dl.FunctionSpace, deviation: float, length: float) -> hp.SqrtPrecisionPDE_Prior:
    coefficients = hp.BiLaplacianComputeCoefficients(deviation**2, length, V.mesh().topology().dim())
    return hp.BiLaplacianPrior(V, *coefficients, robin_bc=True, solver_type="lu")


def draws(prior: hp.SqrtPrecisionPDE_Prior, count: int, seed: int) -> list[Vector]:
    """By the prior's own sampler, about zero."""
    comm = prior.Vh.mesh().mpi_comm()
    noise, generator = layout_of(prior, "noise", comm), rank_generator(comm, seed)
    fields = [dl.Function(prior.Vh).vector() for _ in range(count)]
    for field in fields:
        prior.sample(noise.vector(noise.random(1, generator)), field, add_mean=False)
    return fields


def as_measured(exact: Floats, noise: float, gaps: float, seed: int) -> tuple[Floats, float]:
    """The table with gaps and with noise of the share `noise` of the typical sensor's spread, and its variance."""
    generator, deviation = np.random.default_rng([seed, 2]), noise * float(np.median(exact.std(axis=0, ddof=1)))
    table = exact + deviation * generator.standard_normal(exact.shape)
    return np.where(generator.random(exact.shape) < gaps, np.nan, table), deviation**2
