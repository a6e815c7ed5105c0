"""mud.solve beside stock hIPPYlib, in one process, each on a fresh model, after compilation."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import dolfin as dl
import hippylib as hp
import numpy as np

import hippylib_mud as mud
from benchmarks.baseline import stock_mud
from benchmarks.measure import COMM, header, measured, row
from hippylib_mud.problems.advection_diffusion import advection_diffusion
from hippylib_mud.problems.buildings import building_mesh, read_mesh, wind
from hippylib_mud.problems.convection import convection
from hippylib_mud.problems.flow import flow
from hippylib_mud.problems.heat import heat
from hippylib_mud.problems.hyperelasticity import hyperelasticity
from hippylib_mud.problems.methods_only import MethodsOnly
from hippylib_mud.problems.patches import patches
from hippylib_mud.problems.synthetic import Case

HAND_WRITTEN, STOCK_TRANSIENT = "hand-written", "stock time-dependent"
MULTIGRID, HAND_WRITTEN_FLOW, PATCHES = "flow with CG+AMG", "hand-written flow", "patches, large residual"
IN_THE_MEAN = 4  # of the others, some are judged by their solves, and some have baselines that would flatter it


def cases(options: argparse.Namespace) -> dict[str, tuple[Callable[..., Case], int, list]]:
    """Each problem's builder from (size, sensors), its size, and its sensor counts."""
    breeze = functools.cache(lambda refine: wind(read_mesh(options.mesh) if options.mesh else building_mesh(), refine))

    def transport(refine: int, sensors: int, **settings: float) -> Case:
        return advection_diffusion(breeze(refine), sensors, **settings)  # type: ignore[arg-type]

    if options.variant:  # other sizes, coefficients and sensors than those that the code was tuned on
        changed = functools.partial(transport, noise=0.02, diffusion=2e-3, seed=7)
        return {
            "steady linear": (functools.partial(convection, noise=0.004, diffusion=0.02, seed=7), 130, [45, 220, None]),
            "nonlinear flow": (functools.partial(flow, noise=0.005, beta=1.0, contrast=1.5, seed=7), 80, [45, 400]),
            "hyperelasticity": (functools.partial(hyperelasticity, noise=0.005, load=0.14, seed=7), 8, [25, 140]),
            "advection-diffusion": (changed, 3, [35, 250]),
            STOCK_TRANSIENT: (functools.partial(heat, noise=0.005, steps=6, seed=7), 48, [12, 150]),
            HAND_WRITTEN: (changed, 1, [10, 50, 500]),
            HAND_WRITTEN_FLOW: (functools.partial(flow, noise=0.005, beta=1.0, contrast=1.5, seed=7), 24, [45, 400]),
            MULTIGRID: (functools.partial(flow, noise=0.005, contrast=1.5, multigrid=True, seed=7), 48, [120]),
            PATCHES: (functools.partial(patches, noise=0.03, seed=7), 8, [121]),
        }
    return {
        "steady linear": (convection, 160, [30, 300, None]),
        "nonlinear flow": (flow, 64, [30, 300]),
        "hyperelasticity": (hyperelasticity, 10, [15, 100]),
        "advection-diffusion": (transport, 2, [20, 100, 500]),
        STOCK_TRANSIENT: (heat, 32, [20, 100]),
        HAND_WRITTEN: (transport, 2, [10, 50, 500]),
        HAND_WRITTEN_FLOW: (flow, 32, [30, 300]),
        MULTIGRID: (functools.partial(flow, multigrid=True), 64, [50]),
        PATCHES: (functools.partial(patches, seed=2), 8, [169]),  # with seed 0, one patch stiffens without bound
    }


def by_position(model: hp.Model, vector: dl.Vector) -> np.ndarray:
    """A whole field in an order that two models share, though their meshes' partitions differ."""
    positions = np.vstack(COMM.allgather(model.prior.Vh.tabulate_dof_coordinates()))
    return np.concatenate(COMM.allgather(vector.get_local()))[np.lexsort(positions.round(9).T)]


def compare(name: str, build: Callable[[], Case], method: str, show: bool = True) -> float:
    """Print one case's row, and return stock's time over ours."""
    model = build().model
    exact = mud.solve(model, tolerance=1e-9, subspace_tolerance=1e-9)
    answer = by_position(model, exact.mud_point)
    distance = np.linalg.norm(answer - by_position(model, model.prior.mean))
    first, second = build().model, build().model
    ours = measured(lambda: mud.solve(MethodsOnly(first) if HAND_WRITTEN in name else first, method))
    stock = measured(lambda: stock_mud(second, exact.rank, exact.linear))
    found = [by_position(first, ours.value.mud_point), by_position(second, stock.value.mud_point)]
    errors = np.linalg.norm(found - answer, axis=1) / distance
    if show:
        row(
            name,
            exact.mud_point.size(),
            len(exact.data["observed"]) if exact.data else "field",
            ours.value.rank,
            f"{ours.seconds:.2f} / {stock.seconds:.1f}",
            f"**{stock.seconds / ours.seconds:.1f}×**",
            f"{ours.value.pde_solves} / {stock.value.pde_solves}",
            f"{errors[0]:.0e} / {errors[1]:.0e}",
            f"{ours.megabytes:.0f} / {stock.megabytes:.0f}",
        )
    return stock.seconds / ours.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="auto", choices=["auto", "double-pass"])
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--variant", action="store_true", help="change sizes, coefficients and sensors")
    parser.add_argument("--mesh", type=Path, help="another mesh for advection-diffusion")
    options = parser.parse_args()

    header("case", "parameters", "data", "rank", "seconds", "ratio", "PDE solves", "error", "peak MB")
    ratios = []
    for place, (name, (builder, size, counts)) in enumerate(cases(options).items()):
        if options.only not in name or (HAND_WRITTEN in name and options.method != "auto"):
            continue
        compare("", functools.partial(builder, min(size // 3, 16), 10), options.method, show=False)  # compiles
        found = [compare(name, functools.partial(builder, size, count), options.method) for count in counts]
        ratios += found * (place < IN_THE_MEAN)
    if ratios:
        row(
            "geometric mean of the first four",
            "",
            "",
            "",
            "",
            f"**{np.exp(np.mean(np.log(ratios))):.1f}×**",
            "",
            "",
            "",
        )


if __name__ == "__main__":
    mud.abort_on_error()
    main()
