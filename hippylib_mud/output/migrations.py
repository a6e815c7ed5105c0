"""Bringing the `population` group of an earlier format version to the present one."""

from typing import Any

import numpy as np

_RENAMED_IN_VERSION_4 = {
    "amplitudes": "term_weights",
    "amplitude_errors": "term_weight_covariance",
    "shape_variances": "term_variances",
    "lengths": "term_lengths",
    "owners": "term_fields",
    "widening": "updated_weights",
    "deviations": "field_deviations",
    "spread": "stationary_covariance",
    "widened": "widened_covariance",
    "places": "principal_scores",
    "blur": "conditional_covariance",
    "updated": "updated_covariance",
    "mean": "mean_covariance",
    "mean_seen": "mean_noise_covariance",
    "mean_unseen": "mean_unseen_covariance",
    "specimens": "specimen_indices",
    "sensors": "sensor_indices",
    "most_noise": "noise_limit",
    "floor": "noise_floor",
    "estimated": "is_noise_estimated",
    "contradicted": "is_noise_contradicted",
    "rows": "row_count",
    "gaps": "gap_fraction",
    "constant": "constant_columns",
}


def migrate_population(values: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a `PopulationEstimate`. Version 3 has no likelihood, and gives each scalar a term."""
    if version >= 4:
        return values
    values = {_RENAMED_IN_VERSION_4.get(name, name): value for name, value in values.items()}
    return values | {
        "log_likelihood": np.nan,
        "correlation": np.zeros((0, 0)),
        "error_covariance": np.zeros_like(values["information"]),
        "mean_roughness": 1.0,
        "is_bounded": False,
        "average_noise": values["noise"],
        "proportional_noise": np.zeros(len(values["noise"])),
        "noise_limit": (values["noise_limit"] - values["noise_floor"] ** 2).clip(0),
        "noise_freedom": np.inf,
        "unusual_specimens": np.zeros(0, dtype=int),
        **{name: [] for name in ("unusual_specimen_names", "unusual_sensor_names", "omissions", "failed_checks")},
    }
