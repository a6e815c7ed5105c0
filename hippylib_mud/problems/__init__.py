"""The PDE problems that the demos, tests and benchmarks share."""
