"""Low-rank Gaussians, ensembles, their correction and their checks."""
