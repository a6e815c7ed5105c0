"""Rules for averages over a cell or a ball. Each is its places, one in a row, and weights that add up to 1."""

import itertools

import numpy as np

from ...core.inputs import Floats
from .cells import Shape

# Along a radius, and around half a turn, by dimension. A function is only piecewise smooth, and the boundary may
# cut the ball, so it is their number that counts and not their order.
BALL_POINTS = {1: (16, 1), 2: (6, 12), 3: (4, 6)}


def cell_rule(shape: Shape, degree: int) -> tuple[Floats, Floats]:
    """Exact for a Lagrange function of this degree, times the Jacobian of a cell with straight edges."""
    places, weights = _product([_gauss((degree + shape.dimension + 1) // 2)] * shape.dimension)
    if shape.simplex:  # collapse the cube, one axis after another
        for axis in range(1, shape.dimension):
            room = 1 - places[:, :axis].sum(axis=1)
            places[:, axis] *= room
            weights *= room
    return places, weights / weights.sum()


def ball_rule(dimension: int) -> tuple[Floats, Floats]:
    """For the unit ball. No place lies on a coordinate plane, so a side along one cuts off exactly half."""
    radial, angular = BALL_POINTS[dimension]
    rules = [_gauss(radial)]
    if dimension > 1:
        rules.append((np.pi * (np.arange(2 * angular) + 0.5) / angular, np.ones(2 * angular)))
    if dimension != 2:
        heights, shares = _gauss(angular // 2) if dimension == 3 else (np.ones(1), np.ones(1))
        rules.append((np.append(-heights, heights), np.append(shares, shares)))
    polar, weights = _product(rules)
    radius, directions = polar[:, :1], polar[:, 1:]
    if dimension > 1:
        angle, height = polar[:, 1:2], polar[:, 2:]
        across = np.sqrt(1 - np.sum(height**2, axis=1, keepdims=True))
        directions = np.hstack([across * np.cos(angle), across * np.sin(angle), height])
    weights *= radius[:, 0] ** (dimension - 1)
    return radius * directions, weights / weights.sum()


def _gauss(count: int) -> tuple[Floats, Floats]:
    """On the unit interval."""
    places, weights = np.polynomial.legendre.leggauss(count)
    return (places + 1) / 2, weights / 2


def _product(rules: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    places, weights = (np.array(list(itertools.product(*(rule[i] for rule in rules)))) for i in (0, 1))
    return places, weights.prod(axis=1)
