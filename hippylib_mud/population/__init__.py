"""The hierarchical model of a population, and its estimator."""
