"""The adapter for plain functions."""
