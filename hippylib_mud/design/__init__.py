"""Sensor selection."""
