"""What every layer shares. It needs only NumPy and SciPy."""
