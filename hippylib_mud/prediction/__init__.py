"""A quantity's distribution over a population, with intervals."""
