"""Densities from tables of simulations: `DensityProblem` and its estimators."""
