"""The adapter for hIPPYlib models, with every workaround for dolfin and hIPPYlib."""
