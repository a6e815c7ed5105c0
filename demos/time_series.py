"""One true parameter from a noisy time series u(t) = a·exp(−kt): the error falls as readings accumulate."""

import argparse
from pathlib import Path

import numpy as np
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats
from hippylib_mud.output.figures import COLORS, finish, panels

TRUTH = np.array([1.0, 0.5])  # a, k
NOISE = 0.1
READINGS = (10, 40, 160, 640)


def model(parameters: Floats, times: Floats) -> Floats:
    """One row of predictions for each row (a, k)."""
    return parameters[:, :1] * np.exp(-parameters[:, 1:] * times)


def main(size: int, trials: int, output: Path) -> Floats:
    rng = np.random.default_rng(0)
    samples = rng.uniform([0.6, 0.15], [1.5, 1.0], (size, 2))
    rates = samples[:, 1]
    errors = np.empty((len(READINGS), trials, 2))
    for row, count in enumerate(READINGS):
        times = np.linspace(0, 4, count)
        predictions, at_known_amplitude = model(samples, times), TRUTH[0] * np.exp(-np.outer(rates, times))
        for trial in range(trials):
            data = model(TRUTH[None], times)[0] + rng.normal(0, NOISE, count)

            # With a known, the weighted mean error is one output for the one unknown.
            qoi = mud.weighted_mean_error(at_known_amplitude, data, NOISE**2)
            one = mud.DensityProblem(rates, qoi, scipy.stats.norm())

            # With both unknown, two principal components give two outputs.
            qoi = mud.principal_components(predictions, data, NOISE**2, components=2)
            both = mud.DensityProblem(samples, qoi, scipy.stats.norm())
            errors[row, trial] = abs(one.mud_point[0] - TRUTH[1]), np.linalg.norm(both.mud_point - TRUTH)

    rms = np.sqrt(np.mean(errors**2, axis=1))
    print(f"RMS error of the MUD point over {trials} series\nreadings  k by mean error  (a, k) by components")
    for count, (first, second) in zip(READINGS, rms, strict=True):
        print(f"{count:8} {first:16.4f} {second:21.4f}")

    figure, (left, right) = panels(2, width=4.8)
    left.plot(times, data, ".", color=COLORS["initial"], markersize=3, label="readings")
    left.plot(times, model(both.mud_point[None], times)[0], color=COLORS["updated"], lw=3, label="MUD point")
    left.plot(times, model(TRUTH[None], times)[0], "--", color=COLORS["observed"], label="truth")
    left.set(xlabel="t", ylabel="u")
    right.loglog(READINGS, rms[:, 1], "o-", color=COLORS["updated"], label="(a, k) by principal components")
    right.loglog(READINGS, rms[:, 0], "s-", color=COLORS["other"], label="k by weighted mean error")
    right.loglog(READINGS, 0.1 / np.sqrt(READINGS), ":", color=COLORS["observed"], label="slope −½")
    right.set(xlabel="readings", ylabel="RMS error of the MUD point")
    left.legend(frameon=False)
    right.legend(frameon=False)
    finish(figure, output / "errors.png")
    print(f"Pictures are in {output}")
    return rms


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000, help="draws from the initial density")
    parser.add_argument("--trials", type=int, default=20, help="noisy series of each length")
    parser.add_argument("--output", type=Path, default="results/time_series", help="folder for pictures")
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    main(options.samples, options.trials, options.output)
