"""Observation operators, and the misfit that they give."""
