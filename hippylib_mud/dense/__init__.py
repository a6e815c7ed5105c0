"""The linear Gaussian problem, by dense algebra."""
