"""`solve` on NIST's 27 certified nonlinear regressions, from both starts, beside SciPy's `least_squares`.

The initial density is centred on the start, with standard deviations of `width` times the start. The observed standard
deviation is the certified residual one. All directions are then kept, so the MUD point is the least-squares estimate.
The input is the `.dat` files of NIST's Statistical Reference Datasets for nonlinear regression.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.stats

import hippylib_mud as mud
from hippylib_mud.core.inputs import Floats

WIDTHS = (10, 100, 1000)
MISFIT_TOLERANCE = 0.05  # above the certified misfit; round-off alone moves that of Lanczos1 by 0.01
ROUNDING_TOLERANCE = 1e-8  # of the residual norm, relative to that of the data: certified parameters have 11 digits
HEADER_LINE_COUNT = 60  # in each of NIST's files


def evaluate_rational(b: Floats, x: Floats) -> Floats:
    numerator, denominator = np.array_split(b, 2)
    return np.polyval(numerator[::-1], x) / (1 + x * np.polyval(denominator[::-1], x))


def evaluate_enso(b: Floats, x: Floats) -> Floats:
    cycles = np.r_[12, b[1:]].reshape(3, 3)
    return b[0] + sum(
        c * np.cos(2 * np.pi * x / period) + s * np.sin(2 * np.pi * x / period) for period, c, s in cycles
    )


def evaluate_gauss(b: Floats, x: Floats) -> Floats:
    return b[0] * np.exp(-b[1] * x) + sum(h * np.exp(-(((x - centre) / w) ** 2)) for h, centre, w in (b[2:5], b[5:8]))


MODELS: dict[str, Callable[..., Floats]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    **dict.fromkeys(["BoxBOD", "Misra1a"], lambda b, x: b[0] * (1 - np.exp(-b[1] * x))),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x)),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": evaluate_enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], evaluate_gauss),
    **dict.fromkeys(["Hahn1", "Kirby2", "Thurber"], evaluate_rational),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], lambda b, x: b[::2] @ np.exp(-np.outer(b[1::2], x))),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * np.exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
}


@dataclass(frozen=True)
class Regression:
    name: str
    starts: Floats
    optimum: Floats
    optimum_sd: Floats
    residual_sd: float
    residual_sum_of_squares: float
    x: Floats
    """One row for each predictor."""
    observed: Floats

    def predict(self, parameter: Floats) -> Floats:
        return MODELS[self.name](parameter, *self.x)

    def compute_residuals(self, parameter: Floats) -> Floats:
        return (self.predict(parameter) - self.observed) / self.residual_sd

    def is_optimal(self, parameter: Floats) -> bool:
        """Compare misfits, because several models have equivalent parameters, such as permuted terms."""
        excess = np.sum(self.compute_residuals(parameter) ** 2) - self.residual_sum_of_squares / self.residual_sd**2
        return bool(excess / 2 < MISFIT_TOLERANCE)

    def build_model(self, start: Floats, width: float) -> mud.FunctionModel:
        observed = scipy.stats.norm(self.observed, self.residual_sd)
        return mud.FunctionModel(self.predict, start, (width * start) ** 2, observed)


def read_regression(path: Path) -> Regression:
    """Parse one of NIST's `.dat` files, and verify that its model reproduces the certified residuals."""
    lines = path.read_text().splitlines()
    header = "\n".join(lines[:HEADER_LINE_COUNT])
    parameters = np.loadtxt(re.findall(r"^ *b\d+ *=(.*)", header, re.MULTILINE), unpack=True)
    starts, optimum, optimum_sd = parameters[:2], parameters[2], parameters[3]
    sum_of_squares, residual_sd = map(float, re.findall(r"^Residual .*: +(\S+)", header, re.MULTILINE))
    data = np.loadtxt(lines[HEADER_LINE_COUNT:], unpack=True)
    observed = np.log(data[0]) if path.stem == "Nelson" else data[0]
    regression = Regression(path.stem, starts, optimum, optimum_sd, residual_sd, sum_of_squares, data[1:], observed)
    residual_norm = np.linalg.norm(regression.predict(optimum) - observed)
    if not abs(residual_norm - sum_of_squares**0.5) <= ROUNDING_TOLERANCE * np.linalg.norm(observed):
        raise ValueError(
            f"{path}: the residual sum of squares at the certified parameters is {residual_norm**2:.10g}, "
            f"but the certified value is {sum_of_squares:.10g}."
        )
    return regression


def classify_solution(regression: Regression, start: Floats, width: float, seed: int) -> tuple[str, int]:
    """Return the outcome of `solve`, and its number of function calls."""
    try:
        result = mud.solve(regression.build_model(start, width), seed=seed)
    except mud.ConvergenceError as error:
        return "ConvergenceError", error.result.pde_solves
    if regression.is_optimal(result.mud_point):
        return "right", result.pde_solves
    return "FAR OFF" if "FAR OFF" in str(result) else "wrong in silence", result.pde_solves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory of NIST's files, such as MGH09.dat")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seed, paths = arguments.seed, [arguments.data_directory / f"{name}.dat" for name in sorted(MODELS)]
    if missing := [path.name for path in paths if not path.is_file()]:
        parser.error(f"data_directory {arguments.data_directory} lacks {', '.join(missing)}")
    cases = [(r, number, start) for r in map(read_regression, paths) for number, start in enumerate(r.starts, 1)]
    with np.errstate(all="ignore"):
        right_count = sum(
            r.is_optimal(scipy.optimize.least_squares(r.compute_residuals, start, xtol=1e-15, ftol=1e-15, gtol=1e-15).x)
            for r, _, start in cases
        )
    print(f"least_squares: {right_count} of {len(cases)} right")
    for width in WIDTHS:
        outcomes, call_counts = zip(*(classify_solution(r, start, width, seed) for r, _, start in cases), strict=True)
        print(f"width {width}: {dict(Counter(outcomes))}, median {np.median(call_counts):.0f} calls")
        for (regression, number, _), outcome in zip(cases, outcomes, strict=True):
            if outcome != "right":
                print(f"  {regression.name} from start {number}: {outcome}")


if __name__ == "__main__":
    main()
