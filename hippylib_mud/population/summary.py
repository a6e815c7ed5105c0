"""A fitted population in words."""

import itertools

import numpy as np

from ..core.inputs import Floats
from .estimate import PopulationEstimate
from .statistics import get_variances

MAX_NAMES = 5  # in a line
MOSTLY_UNSEEN = 0.9  # the fraction of a field's variance that no sensor sees
MIN_LENGTH_SHARE = 0.05  # of a field's variance
MIN_CORRELATION = 0.5
UNEQUAL_NOISE = 3  # a ratio of two standard deviations
NEGLIGIBLE = 0.05  # of the spread: a noise or a discrepancy that changes nothing


def compute_length_shares(estimate: PopulationEstimate) -> list[dict[float, float]]:
    if estimate.is_scalar:
        return [{np.inf: 1.0} for _ in estimate.field_names]
    variances, lengths = estimate.term_weights * estimate.term_variances, estimate.term_lengths
    fields: list[dict[float, float]] = [{} for _ in estimate.field_names]
    totals = np.bincount(estimate.term_fields, variances)
    for k in filter(variances.item, np.argsort(lengths)):
        length = np.nan if np.isnan(lengths[k]) else float(lengths[k])  # one NaN object, as a key
        shares = fields[estimate.term_fields[k]]
        shares[length] = shares.get(length, 0.0) + float(variances[k] / totals[estimate.term_fields[k]])
    return fields


def format_summary(estimate: PopulationEstimate) -> str:
    lines = [line for field in range(len(estimate.field_names)) for line in _describe_field(estimate, field)]
    lines += [("related", text) for text in _describe_correlations(estimate)]
    lines += [("noise", _describe_noise(estimate))]
    if estimate.discrepancy > NEGLIGIBLE:
        lines += [("model", f"misses the mean readings by {estimate.discrepancy:.0%} of their spread")]
    if estimate.is_bounded:
        lines += [("model", "has no solution at some parameters nearby, so samples stay where it has one")]
    lines += [("left out", text) for text in (*estimate.omissions, _describe_unused(estimate)) if text]
    lines += [("left out", text) for text in describe_exclusions(estimate)]
    for kind, names in [("specimen", estimate.unusual_specimen_names), ("sensor", estimate.unusual_sensor_names)]:
        lines += [("unusual", f"{_list_names(kind, names)}, kept")] * bool(names)
    lines += [("CHECK", text) for text in estimate.failed_checks]
    count, size = len(estimate.specimen_indices), len(estimate.sensor_indices)
    title = f"Population of {count} specimens, from {size} readings of each"
    gaps = f", {estimate.gap_fraction:.0%} of them missing" if estimate.gap_fraction else ""
    return "\n".join([title + gaps, *(f"  {label:<10}{text}" for label, text in lines)])


def describe_exclusions(estimate: PopulationEstimate) -> list[str]:
    """Return a sentence for each kind of thing that no plausible parameter gives."""
    specimens = [
        name if np.isnan(factor) else f"{name} (about {factor:.3g} times the others: other units?)"
        for name, factor in zip(estimate.specimen_names, estimate.unit_factors, strict=True)
    ]
    kinds = {"specimen": specimens, "sensor": estimate.sensor_names, "reading": estimate.reading_names}
    return [f"the model cannot fit {_list_names(kind, names)}" for kind, names in kinds.items() if names]


def _describe_field(estimate: PopulationEstimate, field: int) -> list[tuple[str, str]]:
    fitted, initial, unseen = estimate.field_deviations[field]
    name = f"{estimate.field_names[field]}: " * (len(estimate.field_names) > 1)
    text = f"{name}sd {fitted:.3g}, where the initial density has {initial:.3g}" if initial else f"{name}fixed"
    lines = [("spread", text + "; the sensors hardly see it, so this is a guess" * bool(unseen > MOSTLY_UNSEEN))]
    for initial_length in filter(np.isfinite, estimate.term_lengths[estimate.term_fields == field][:1]):
        parts = [
            f"{'uniform' if np.isinf(length) else f'{length:.3g}'} ({share:.0%})"
            for length, share in compute_length_shares(estimate)[field].items()
            if share >= MIN_LENGTH_SHARE
        ]
        lines.append(("lengths", f"{name}{', '.join(parts)}, where the initial density has {initial_length:.3g}"))
    return lines


def _describe_correlations(estimate: PopulationEstimate) -> list[str]:
    """Return the strongest correlations between scalars."""
    term_counts = np.bincount(estimate.term_fields, minlength=len(estimate.field_names))
    names = [name for name, count in zip(estimate.field_names, term_counts, strict=True) if count <= 1]
    pairs = sorted(
        itertools.combinations(range(len(estimate.correlation)), 2), key=lambda p: -abs(estimate.correlation[p])
    )
    return [
        f"{names[i]} and {names[j]}: correlation {estimate.correlation[i, j]:.3f}"
        for i, j in pairs[:MAX_NAMES]
        if abs(estimate.correlation[i, j]) >= MIN_CORRELATION
    ]


def _describe_noise(estimate: PopulationEstimate) -> str:
    """Shares are of the readings' whole standard deviation, at the typical sensor."""
    variances = (get_variances(estimate.average_noise) - estimate.noise_floor**2).clip(0)
    share, limit = np.sqrt(np.median(variances)), np.sqrt(np.median(np.maximum(estimate.noise_limit, variances)))
    size = f"sd {_format_range(np.sqrt(variances) * estimate.scale[estimate.sensor_indices])}"
    if (fraction := np.sqrt(np.median(estimate.proportional_noise))) > 0:
        size += f" with {fraction:.1%} of each reading"
    size += f", {share:.1%} of the readings' spread"
    if estimate.is_noise_contradicted and abs(share - estimate.stated_noise) > NEGLIGIBLE:
        return (
            f"{size}: the table contradicts noise_variance, which gives {estimate.stated_noise:.1%}, so it is estimated"
        )
    if limit > max(1.01 * share, NEGLIGIBLE):
        return (
            f"the table cannot tell noise from spread: up to {min(limit, 1):.0%} of the readings' spread may be noise. "
            f"{share:.0%} is taken, which errs toward a wider population; give noise_variance if you know it"
        )
    if limit > 1.01 * share:
        return f"below {limit:.1%} of the readings' spread (estimated)"
    return f"{size} ({'estimated' if estimate.is_noise_estimated or estimate.is_noise_contradicted else 'given'})"


def _format_range(deviations: Floats) -> str:
    """Return their median, or their range where it would stand for none of them."""
    low, middle, high = np.quantile(deviations, [0.1, 0.5, 0.9])
    return f"{low:.3g} to {high:.3g}" if high > UNEQUAL_NOISE * low else f"{middle:.3g}"


def _describe_unused(estimate: PopulationEstimate) -> str:
    constant = len(estimate.constant_columns)
    counts = {
        "empty row": estimate.row_count - len(estimate.specimen_indices) - len(estimate.misfit_specimens),
        "empty column": len(estimate.scale) - len(estimate.sensor_indices) - len(estimate.misfit_sensors) - constant,
        "constant column": constant,
    }
    return ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count > 0)


def _list_names(kind: str, names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return f"{kind}{'s' * (len(names) > 1)} {', '.join(names[:MAX_NAMES])}{more}"
