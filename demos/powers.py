"""Q = λᵖ against Bayes: the two agree for p = 1, and only the update matches the data beyond it."""

import argparse
from pathlib import Path

import numpy as np
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.output.figures import COLORS, finish, panels


def main(size: int, output: Path) -> dict[int, tuple[float, ...]]:
    initial, observed = scipy.stats.uniform(-1, 2), scipy.stats.norm(0.25, 0.1)
    samples = initial.rvs(size, random_state=np.random.default_rng(0))
    figure, axes = panels(3)
    rows: dict[int, tuple[float, ...]] = {}
    print("p  mean ratio      KL  acceptance     MUD     MAP  | push-forward mean: updated  posterior")
    for power, ax in zip((1, 3, 5), axes, strict=True):
        qoi = samples**power
        problem = mud.DensityProblem(samples, qoi, observed, initial)

        # Bayes weights a sample by the likelihood of the datum 0.25, and does not divide by π_pred.
        likelihood = scipy.stats.norm(qoi, 0.1).pdf(0.25)
        rows[power] = (
            problem.mean_ratio,
            problem.kl_divergence,
            problem.accept(seed=0).mean(),
            problem.mud_point[0],
            samples[likelihood.argmax()],
            problem.mean(qoi)[0],
            np.average(qoi, weights=likelihood),
        )
        print("{}  {:10.4f}  {:6.4f}  {:10.4f}  {:6.4f}  {:6.4f}  | {:26.4f}  {:9.4f}".format(power, *rows[power]))

        edges = np.linspace(-0.2, 0.7, 46)
        for kind, weights in (("updated", problem.updated_weights), ("posterior", likelihood)):
            heights, _ = np.histogram(qoi, edges, weights=weights, density=True)
            ax.stairs(heights, edges, fill=kind == "updated", color=COLORS[kind], alpha=0.7, lw=2, label=kind)
        ax.plot(edges, observed.pdf(edges), color=COLORS["observed"], label="observed")
        ax.set(title=f"p = {power}", xlabel="Q", ylim=(0, 4.8))

    axes[0].set_ylabel("push-forward density")
    axes[0].legend(frameon=False, loc="upper left")
    finish(figure, output / "push_forwards.png")
    print(f"Pictures are in {output}")
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100_000, help="draws from the initial density")
    parser.add_argument("--output", type=Path, default="results/powers", help="folder for pictures")
    options = parser.parse_args()
    main(options.samples, options.output)
