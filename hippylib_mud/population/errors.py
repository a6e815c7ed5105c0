"""The error for a table that the model cannot fit."""


def build_misfit_error(fault: str) -> ValueError:
    """Return the error with this `fault` and its usual causes."""
    return ValueError(
        f"The model cannot fit the table: {fault}. Check that the columns are in the order of B's rows, the units, "
        "the loads and boundary conditions, the initial density and noise_variance."
    )
