"""Stored results, and plots that need no mesh."""
