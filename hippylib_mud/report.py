"""From where the method's steps ended to the result that the user gets."""

import time

import numpy as np

from .algorithms.answer import Answer
from .algorithms.whitened import WhitenedModel
from .core.inputs import Floats
from .core.protocols import Adapter
from .core.spectrum import Predictability
from .options import Options
from .result import Result
from .sampling.gaussian import LowRankGaussian
from .sampling.nonlinearity import measure_nonlinearity
from .sampling.spread import reproduced_share


def report(
    adapter: Adapter, route: int, model: WhitenedModel, answer: Answer, options: Options, began: float
) -> Result:
    space, data = model.space, model.forward.data
    subspace, rank, mud, bayes = answer.subspace, answer.rank, answer.mud_point, answer.map_point
    reproduced = np.nan
    if not answer.failure:
        reproduced = answer.estimate.reproduced if answer.estimate else reproduced_share(model, subspace, rank)
    nonlinearity, samples = _nonlinearity(model, answer, options.seed)
    directions = data.size if data else len(subspace.sigma)
    chi_squared = np.sum(subspace.fit[:rank] ** 2) if answer.estimate else space.norm(mud.w) ** 2
    return Result(
        adapter=adapter,
        route=route,
        factorize=options.factorize,
        method=options.method,
        mud_point=space.layout.vector(mud.state.parameter),
        map_point=space.layout.vector(bayes.state.parameter),
        directions=subspace.directions,
        spectrum=subspace.sigma,
        rank=rank,
        predictability=Predictability.assess(subspace.sigma, rank, directions, chi_squared),
        mud_misfit=mud.state.misfit,
        map_misfit=bayes.state.misfit,
        data=_listed_data(model, answer),
        reproduced=reproduced,
        linear=answer.linear,
        nonlinearity=nonlinearity,
        nonlinearity_samples=samples,
        converged=not answer.failure,
        estimate=answer.estimate,
        dual=None if space.invertible else answer.dual,
        history=answer.history,
        pde_solves=model.forward.solves,
        seconds=space.layout.groups.everyone.bcast(time.perf_counter() - began),
    )


def _nonlinearity(model: WhitenedModel, answer: Answer, seed: int) -> tuple[float, int]:
    if answer.linear or answer.failure or answer.estimate or not answer.rank or not model.space.can_sample:
        return (0.0 if answer.linear else np.nan), 0
    subspace, centre, kept = answer.subspace, answer.mud_point.state, slice(answer.rank)
    updated = LowRankGaussian(model.space, subspace.directions[:, kept], subspace.sigma[kept] ** 2, centre.parameter)
    return measure_nonlinearity(model, subspace, centre, updated, seed)


def _listed_data(model: WhitenedModel, answer: Answer) -> dict[str, Floats]:
    data = model.forward.data
    if data is None:
        return {}
    predicted = {"mud": data.predict(answer.mud_point.state), "map": data.predict(answer.map_point.state)}
    listed = {"observed": data.observed, "deviation": np.sqrt(data.variances)}
    return {name: np.where(np.isfinite(data.variances), values, np.nan) for name, values in listed.items()} | predicted
