"""Random linear maps: what the MUD point costs by one SVD, by Newton-CG on J, and in Wildey's talk."""

import argparse
from pathlib import Path

import numpy as np
import scipy.optimize
from scipy.sparse.linalg import LinearOperator

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats
from hippylib_mud.output.figures import COLORS, finish, panels

# For each (m, n), the talk's products with A or Aᵀ for the MUD point, and its cost at the MAP point.
GROWING_N = {(10, 100): (147.6, 12.2), (10, 500): (161.8, 60.7), (10, 1000): (178.9, 121.9)}
GROWING_N |= {(10, 2000): (183.9, 242.8), (10, 4000): (190.6, 484.1), (10, 8000): (206.7, 965.6)}
GROWING_M = {(5, 1000): (156.6, 115.7), (10, 1000): (178.9, 121.9), (20, 1000): (197.5, 122.9)}
GROWING_M |= {(40, 1000): (231.4, 125.4), (80, 1000): (327.7, 126.4), (160, 1000): (517.4, 131.8)}


def trial(m: int, n: int, rng: np.random.Generator) -> list[float]:
    """Products for the SVD and for Newton-CG, J at the MUD point, their distance, and the MAP cost."""
    A, initial_mean, observed_mean = rng.random((m, n)), rng.random(n), rng.random(m)
    products = 0

    def counted(result: Floats, count: int = 1) -> Floats:
        nonlocal products
        products += count
        return result

    operator = LinearOperator((m, n), lambda x: counted(A @ x), lambda y: counted(A.T @ y), dtype=float)
    problem = mud.LinearGaussianProblem(operator, initial_mean, 1.0, observed_mean, 0.25)
    direct = products

    # J needs R, so the count runs on. A gradient or a Hessian product applies A once and Aᵀ once.
    newton = scipy.optimize.minimize(
        lambda x: (problem.cost(x), counted(problem.gradient(x), 2)),
        initial_mean,
        jac=True,
        hessp=lambda _, v: counted(problem.hessian_product(v), 2),
        method="trust-ncg",
        options={"gtol": 1e-9},
    )
    distance = np.abs(newton.x - problem.mud_point).max()
    bayes = mud.LinearGaussianProblem(A, initial_mean, 1.0, observed_mean, 0.25, rank=0)
    return [direct, products, problem.cost(problem.mud_point), distance, bayes.cost(problem.map_point)]


def main(draws: int, output: Path) -> dict[tuple[int, int], Floats]:
    figure, axes = panels(2, width=4.8)
    results = {}
    for ax, talk, varied in zip(axes, (GROWING_N, GROWING_M), (1, 0), strict=True):
        print("\n              products with A or Aᵀ      J at the   Newton-CG    cost at the MAP point")
        print("   m     n    SVD  Newton-CG    talk    MUD point  minus SVD         ours     talk")
        for (m, n), (talk_products, talk_cost) in talk.items():
            rng = np.random.default_rng([m, n])
            results[m, n] = np.mean([trial(m, n, rng) for _ in range(draws)], axis=0)
            direct, newton, cost, distance, map_cost = results[m, n]
            print(f"{m:4} {n:5} {direct:6.0f} {newton:10.1f} {talk_products:7.1f}", end="")
            print(f" {cost:12.1e} {distance:10.1e} {map_cost:12.1f} {talk_cost:8.1f}")

        sizes = [shape[varied] for shape in talk]
        ax.loglog(sizes, [row[0] for row in talk.values()], "s-", color=COLORS["initial"], label="the talk")
        ax.loglog(sizes, [results[shape][1] for shape in talk], "^-", color=COLORS["other"], label="Newton-CG")
        ax.loglog(sizes, [results[shape][0] for shape in talk], "o-", color=COLORS["updated"], label="SVD")
        ax.set(xlabel=("data m, at n = 1000", "parameters n, at m = 10")[varied], ylim=(4, 1000))

    axes[0].set_ylabel("products with A or Aᵀ")
    axes[1].legend(frameon=False)
    finish(figure, output / "products.png")
    print(f"\nPictures are in {output}")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=25, help="random problems of each size")
    parser.add_argument("--output", type=Path, default="results/random_linear_maps", help="folder for pictures")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    main(options.draws, options.output)
