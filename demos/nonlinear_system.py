"""Two parameters and one output: λ₁u₁² + u₂² = 1 and u₁² − λ₂u₂² = 1, with u₂ observed."""

import argparse
from pathlib import Path

import numpy as np
import scipy.stats

import hippylib_mud as mud


def main(size: int, output: Path) -> mud.DensityProblem:
    # 1. Sample the initial density, and run the model at every sample.
    low, high = [0.79, 1 - 4.5 * np.sqrt(0.1)], [0.99, 1 + 4.5 * np.sqrt(0.1)]
    samples = np.random.default_rng(0).uniform(low, high, (size, 2))
    qoi = np.sqrt((1 - samples[:, 0]) / (1 + samples[:, 0] * samples[:, 1]))

    # 2. Reweight the samples so that their outputs follow the observed density.
    problem = mud.DensityProblem(samples, qoi, observed=scipy.stats.norm(0.3, 0.025))
    print(problem)

    # 3. Keep independent draws from the updated density, and check where the model sends them.
    accepted = problem.accept(seed=0)
    print(f"Predicted output:     mean {qoi.mean():.4f}, sd {qoi.std():.4f}")
    print(f"Updated push-forward: mean {qoi[accepted].mean():.4f}, sd {qoi[accepted].std():.4f}")
    print(f"Accepted {accepted.sum()} samples, a share of {accepted.mean():.4f}")

    mud.plot_scatter(problem, output / "scatter.png")
    mud.plot_marginals(problem, output / "marginals.png")
    mud.plot_push_forward(problem, output / "push_forward.png")
    print(f"Pictures are in {output}")
    return problem


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000, help="draws from the initial density")
    parser.add_argument("--output", type=Path, default="results/nonlinear_system", help="folder for pictures")
    options = parser.parse_args()
    main(options.samples, options.output)
