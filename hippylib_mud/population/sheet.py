"""A table of specimens as floats with NaN in the gaps, in the order of the model's data."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.cells import format_cell, is_blank, parse_cells, require_separated_columns
from ..core.containers import adapt_container
from ..core.inputs import Floats
from ..core.labels import Labels, align_vector, column_labels, positions, row_labels
from ..core.sensor_order import data_labels, row_order
from ..core.statistic_rows import find_statistic_rows


class Sheet(NamedTuple):
    values: Floats
    """Specimens × times × readings."""
    rows: Labels | None
    columns: Labels | None
    """The readings' names."""
    shape: tuple[int, ...]
    """That of one specimen's readings, as given."""
    omissions: list[str]
    """Phrases that name the omitted rows and columns."""


def read_sheet(table: Any, name: str, B: Any, times: Floats | None) -> Sheet:
    """Parse `table`, omit its statistics and blank padding, and order its columns by `times` and the rows of B.

    If B is None, the table determines the number of readings.
    """
    values, rows, columns, omissions = _read_rows(adapt_container(table, name), name)
    time_count = 1 if times is None else len(times)
    if columns and values.ndim == 2:
        blank_columns = _find_padding_columns(values, columns, None if B is None else time_count * count_sensors(B))
        omissions += [f"column {_format_label(columns.names[index])}, blank" for index in blank_columns]
        values, columns = np.delete(values, blank_columns, axis=1), _delete_labels(columns, set(blank_columns))
        _require_header(columns, name)
    size = values[0].size // time_count if B is None else count_sensors(B)
    shape = values.shape
    if columns:
        values, columns = _order_columns(values.reshape(len(values), -1), columns, B, size, times)
    _require_shape(shape, name, size, times, paired=bool(columns))
    values = values.reshape(len(values), time_count, size)
    return Sheet(values, rows, columns or row_order(B, size), shape[1:], omissions)


def count_sensors(B: Any) -> int:
    """Return the number of rows of a dolfin matrix, or of any array."""
    if hasattr(B, "mpi_comm"):
        return B.size(0)
    shape = np.shape(adapt_container(B, "B"))
    if len(shape) not in (1, 2):
        raise ValueError(f"B must be a matrix, as from mud.observe_points, not a {type(B).__name__}.")
    return shape[0] if len(shape) == 2 else 1


def pair_with_times(times: list[Any], readings: list[Any]) -> Labels:
    """Return the labels (time, reading) of a specimen's data, with the readings varying fastest."""
    tails = [reading if isinstance(reading, tuple) else (reading,) for reading in readings]
    return Labels([(time, *tail) for time in times for tail in tails], "the pairs (time, reading)")


def match_time_pairs(pairs: Labels, times: Floats, readings: Labels) -> list[int] | None:
    """Return the index in `pairs` of each (time, reading), or None if they are in order."""
    names: list[Any] = pairs.names
    given_times, given_readings = _split_pairs(pairs)
    expected = pair_with_times(
        _resolve_level(given_times, times.tolist()), _resolve_level(given_readings, readings.names)
    )
    return positions(replace(pairs, names=[(_parse_time(name[0]), *name[1:]) for name in names]), expected)


def _read_rows(table: Any, name: str) -> tuple[Floats, Labels | None, Labels | None, list[str]]:
    """Return the specimens' values, the labels of their rows and columns, and phrases for the omitted rows."""
    if isinstance(table, dict):
        raise ValueError(f"{name} must be an array, a list of rows or a data frame. Pass pandas.DataFrame({name}).")
    rows, columns = row_labels(table, name), column_labels(table, name)
    require_separated_columns(name, rows, columns)
    if isinstance(table, list | tuple) and table and (columns := data_labels(table[0], f"{name}[0]")):
        table = [align_vector(row, f"{name}[{i}]", columns) for i, row in enumerate(table)]
    omissions: list[str] = []
    if rows:
        # Before parsing, since a statistic's cells may be texts such as "4%" or "#DIV/0!".
        cells, statistics = np.asarray(table), sorted(find_statistic_rows(rows.names))
        unlabelled = [index for index, label in enumerate(rows.names) if is_blank(label)]
        blank_rows = [index for index in unlabelled if all(map(is_blank, np.ravel(cells[index])))]
        omissions = [f"row {_format_label(rows.names[index])}, a statistic" for index in statistics]
        if blank_rows:  # one phrase, since a spreadsheet can export thousands
            omissions.append(f"{len(blank_rows)} blank row(s) without a label, first at index {blank_rows[0]}")
        omitted = statistics + blank_rows
        table, rows = np.delete(cells, omitted, axis=0), _delete_labels(rows, set(omitted))
    values = parse_cells(table, name, rows, columns)
    if values.ndim == 0 or values.size == 0:
        cause = f" after omitting {'; '.join(omissions)}" if omissions else ""
        raise ValueError(f"{name} must have one row for each specimen, but has shape {values.shape}{cause}.")
    for cell_index in np.argwhere(np.isinf(values))[:1].tolist():
        location = format_cell(name, tuple(cell_index), rows, columns)
        raise ValueError(f"{location} is infinite. Put NaN there to leave it out.")
    return values, rows, columns, omissions


def _format_label(label: Hashable) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)


def _delete_labels(labels: Labels, indices: set[int]) -> Labels:
    return replace(labels, names=[label for index, label in enumerate(labels.names) if index not in indices])


def _find_padding_columns(values: Floats, columns: Labels, expected_count: int | None) -> list[int]:
    """Return the blank columns without a header, or else all blank ones, if `expected_count` columns then remain."""
    blank = np.flatnonzero(np.isnan(values).all(axis=0)).tolist()
    unnamed = [index for index in blank if is_blank(columns.names[index])]
    if expected_count is None:
        return unnamed if len(unnamed) < values.shape[1] else []
    return next((indices for indices in (unnamed, blank) if values.shape[1] - len(indices) == expected_count), [])


def _require_header(columns: Labels, name: str) -> None:
    """Under a title line, a numeric header would otherwise count as a specimen."""
    unnamed = [label for label in columns.names if is_blank(label)]
    if 2 * len(unnamed) > len(columns.names) > 1:
        raise ValueError(
            f"{len(unnamed)} of the {len(columns.names)} columns of {name} have no header, first "
            f"{_format_label(unnamed[0])}, so the file's first line may be a title, and its header a row of {name}. "
            "Give read_csv skiprows= with the lines above the header, or name the columns."
        )


def _order_columns(
    values: Floats, columns: Labels, B: Any, size: int, times: Floats | None
) -> tuple[Floats, Labels | None]:
    """Return the columns by time and then in B's order, and the readings' labels if the columns have them."""
    readings = None
    if times is None:
        readings = row_order(B, size, columns)
        order = positions(columns, readings)
    elif all(isinstance(name, tuple) and len(name) > 1 for name in columns.names):
        readings = row_order(B, size, _split_pairs(columns)[1])
        assert readings
        order = match_time_pairs(columns, times, readings)
    else:
        columns = replace(columns, names=[_parse_time(name) for name in columns.names])
        time_labels = Labels(times.tolist(), "times")
        order = positions(columns, time_labels) if set(columns.keys) == set(time_labels.keys) else None
    return (values if order is None else values[:, order]), readings


def _split_pairs(pairs: Labels) -> tuple[Labels, Labels]:
    """Return the distinct times and the distinct readings among labels (time, reading)."""
    names: list[Any] = pairs.names
    times = dict.fromkeys(_parse_time(name[0]) for name in names)
    readings = dict.fromkeys(name[1] if len(name) == 2 else name[1:] for name in names)
    return Labels(list(times), pairs.source), Labels(list(readings), pairs.source)


def _parse_time(label: Any) -> Hashable:
    """Return a numeric label as a float, like `times`: a Unix time in nanoseconds has more digits than a float."""
    try:
        return float(str(label))
    except ValueError:
        return label


def _resolve_level(level: Labels, expected: list[Any]) -> list[Any]:
    """Return the labels to look up in one level of the columns. A level of default numbers is taken by position."""
    is_positional = level.default and len(level.names) == len(expected) and not Labels(expected, "").shuffled
    return level.names if is_positional else expected


def _require_shape(shape: tuple[int, ...], name: str, size: int, times: Floats | None, paired: bool) -> None:
    count = 1 if times is None else len(times)
    if np.prod(shape[1:]) == count * size and (count == 1 or size == 1 or paired or shape[1] == count):
        return
    expected = f"specimens × {size} readings" if times is None else f"specimens × {count} times × {size} readings"
    others = [axis for axis in range(1, len(shape)) if np.prod(shape) == shape[axis] * count * size]
    if others or (len(shape) == 3 and shape[1:] == (size, count)):
        raise ValueError(f"{name} has shape {shape}, which fits B only when transposed. It must be {expected}.")
    raise ValueError(f"{name} has shape {shape}, but must be {expected}, in the order of B's rows.")
