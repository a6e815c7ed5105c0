"""A small nonlinear problem, and its answer by SciPy's least squares and a dense SVD."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.stats

import hippylib_mud as mud

N, M = 12, 6
PLACES = np.linspace(0, 1, N)
A = np.exp(-((np.linspace(0, 1, M)[:, None] - PLACES) ** 2) / 0.2) / 4
MEAN = 0.1 * np.cos(3 * PLACES)
COVARIANCE = 0.25 * np.exp(-abs(PLACES[:, None] - PLACES) / 0.5)
DEVIATIONS = np.linspace(0.01, 0.02, M)


def function(m):
    return np.exp(A @ m)


def jacobian(m):
    return function(m)[:, None] * A


DATA = function(0.5 * np.sin(5 * PLACES)) + DEVIATIONS * np.cos(np.arange(M) ** 2)


def model(**changes):
    observed = scipy.stats.norm(DATA, DEVIATIONS)
    usual = {"initial_mean": MEAN, "initial_covariance": COVARIANCE, "observed": observed, "jacobian": jacobian}
    return mud.FunctionModel(**{"function": function} | usual | changes)


class Reference(NamedTuple):
    map_point: np.ndarray
    mud_point: np.ndarray
    sigma: np.ndarray
    variance: np.ndarray


def reference(covariance=COVARIANCE, observed_covariance=None):
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values.clip(0))
    whiten = np.linalg.inv(
        np.linalg.cholesky(np.diag(DEVIATIONS**2) if observed_covariance is None else observed_covariance)
    )

    def minimizer(start, free):
        def residual(w):
            return np.r_[whiten @ (function(MEAN + root @ w) - DATA), w - free @ (free.T @ w)]

        return scipy.optimize.least_squares(residual, start, "3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14).x

    bayes = minimizer(np.zeros(N), np.zeros((N, 0)))
    _, sigma, rows = np.linalg.svd(whiten @ jacobian(MEAN + root @ bayes) @ root, full_matrices=False)
    kept = rows[sigma > 1].T
    updated = root - root @ kept * (1 - 1 / sigma[sigma > 1]) @ kept.T
    return Reference(MEAN + root @ bayes, MEAN + root @ minimizer(bayes, kept), sigma, np.sum(updated**2, axis=1))


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
