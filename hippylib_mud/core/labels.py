"""Matching of labelled inputs: data frames, series, dictionaries, and the containers that `adapt_container` takes.

Read the labels of the input that sets the order, then bring each other input into that order:

    sensors = leading(row_labels(points, "points"), entry_labels(mean, "mean"))
    mean = as_vector(align_vector(mean, "mean", sensors), "mean")
    covariance = Covariance(align_square(covariance, "covariance", sensors), len(mean))

Where either side has no labels the input passes untouched, so it is taken by position. `positions` has the rules.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .containers import adapt_container

_SHOWN = 4  # labels in a message
_DIGITS = 12  # to which numeric labels must agree, so that a time of 0.1 + 0.2 is 0.3
_LARGE_NUMBER, _LARGE_NUMBER_DIGITS = 1e9, 15  # a Unix time spends 10 digits on whole seconds


@dataclass(frozen=True)
class Labels:
    """The labels along one axis of an input."""

    names: list[Hashable]
    source: str
    """Where they were found, for messages: "the columns of qoi"."""

    @cached_property
    def keys(self) -> list[Hashable]:
        """The names without their case, padding and type: " Left" is "left", and "07" is 7."""
        return [_key(name) for name in self.names]

    @cached_property
    def default(self) -> bool:
        """Whether they are 0, 1, 2, … in order, as pandas numbers what nobody has labelled."""
        return self.keys == list(range(len(self.names)))

    @cached_property
    def shuffled(self) -> bool:
        """Whether they are the default numbers in another order, as sorting a frame leaves them."""
        return not self.default and set(self.keys) == set(range(len(self.names)))


def row_labels(values: object, name: str) -> Labels | None:
    """The index of a frame or series, or the keys of a dictionary; None for anything else."""
    values = adapt_container(values, name)
    if isinstance(values, Mapping):
        return Labels(list(values), f"the keys of {name}")
    index = getattr(values, "index", None)  # a method, on a list
    return None if index is None or callable(index) else Labels(list(index), f"the index of {name}")


def column_labels(values: object, name: str) -> Labels | None:
    """The columns of a frame; None for anything else."""
    columns = getattr(adapt_container(values, name), "columns", None)
    return None if columns is None else Labels(list(columns), f"the columns of {name}")


def entry_labels(values: object, name: str) -> Labels | None:
    """The labels of a vector's entries: a series, a dictionary, or a frame of one row or one column."""
    columns = column_labels(values, name)
    return columns if columns and len(columns.names) > 1 else row_labels(values, name)


def square_labels(values: object, name: str) -> Labels | None:
    """The labels of a covariance's variables, whether it is a vector or a matrix."""
    shape: tuple[int, ...] = getattr(adapt_container(values, name), "shape", ())
    if len(shape) != 2 or 1 in shape:
        return entry_labels(values, name)
    return leading(column_labels(values, name), row_labels(values, name))


def leading(*candidates: Labels | None) -> Labels | None:
    """The labels that set the order among inputs that share an axis: the first, unless those are only default."""
    present = [labels for labels in candidates if labels]
    if present and present[0].default:
        return next((labels for labels in present if not labels.default and not labels.shuffled), present[0])
    return present[0] if present else None


def positions(given: Labels | None, wanted: Labels | None) -> list[int] | None:
    """Where each wanted label lies among the given ones; None if the input is to be taken as it stands.

    It stands if either side has no labels, if both have a single one, or if they agree in order, repeats
    and all. Default numbers are no labels, except that shuffled numbers are put back in their order.
    Case and padding count only where they alone tell two labels apart.

    Raises:
        ValueError: A label is on one side only, or is repeated, or the pairing is ambiguous.
    """
    if given is None or wanted is None or given.names == wanted.names or len(given.names) == len(wanted.names) == 1:
        return None
    if given.default and wanted.shuffled and len(given.names) == len(wanted.names):
        raise ValueError(
            f"{_capital(wanted.source)} ({_listed(wanted.names)}) and {given.source} ({_listed(given.names)}) hold "
            "the same numbers in different orders, and the second may be no more than a count. To pair them by "
            "number, call sort_index() on the first; to pair them by position, call to_numpy() on the second."
        )
    if given.default or (wanted.default and not given.shuffled):
        return None
    for have, want in ((given.names, wanted.names), (given.keys, wanted.keys)):
        if have == want:
            return None
        places = {label: place for place, label in enumerate(have)}
        if len(places) == len(have) == len(want) and places.keys() == set(want):
            return [places[label] for label in want]
    raise ValueError(_mismatch(given, wanted))


def require_positional(labels: Labels | None, name: str, remedy: str) -> None:
    """Raise ValueError if `labels` name several variables of the SciPy distribution `name`, which retains no names.

    A distribution built from a series cannot be told from one built from an array, so its order is unknown.
    """
    if labels and len(labels.names) > 1 and not labels.default:
        raise ValueError(
            f"{name} cannot be matched with {labels.source} ({_listed(labels.names)}): this kind of SciPy distribution "
            "discards the labels of its parameters, so its variables may be in another order. For independent "
            f"variables, give scipy.stats.norm(series_of_means, deviations) or a dictionary of distributions. {remedy}"
        )


def align_table(values: Any, name: str, rows: Labels | None = None, columns: Labels | None = None) -> Any:
    """`values` with its rows and columns in the order of those labels; a series counts as one column."""
    values = adapt_container(values, name)
    down = positions(row_labels(values, name), rows) if rows else None
    across = positions(column_labels(values, name), columns) if columns else None
    if down is not None:
        values = _plain(values)[down]
    return values if across is None else _plain(values).reshape(np.shape(values)[0], -1)[:, across]


def align_vector(values: Any, name: str, wanted: Labels | None) -> Any:
    """`values` with its entries in the order of `wanted`, ready for `as_vector`. A dictionary gives its values."""
    values = adapt_container(values, name)
    if sum(length > 1 for length in getattr(values, "shape", ())) > 1:
        return values  # no vector, which `as_vector` will say
    order = positions(entry_labels(values, name), wanted)
    if isinstance(values, Mapping):
        values = list(values.values())
    return values if order is None else _plain(values).ravel()[order]


def align_square(values: Any, name: str, wanted: Labels | None) -> Any:
    """A covariance in the order of `wanted`, ready for `Covariance`: a number, a vector or a matrix.

    A matrix labelled on one axis only, as one read from a CSV file is, has the same order on the other.
    """
    values = adapt_container(values, name)
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) != 2 or 1 in shape:
        return align_vector(values, name, wanted)
    own = square_labels(values, name)
    if own is None or shape[0] != shape[1]:
        return values
    matrix = _plain(align_table(values, name, own, own))
    order = positions(own, wanted)
    return matrix if order is None else matrix[np.ix_(order, order)]


def find(name: Hashable, labels: Labels) -> int | None:
    """The place of the one label that `name` means; None if there is none, or several."""
    for label, among in ((name, labels.names), (_key(name), labels.keys)):
        if among.count(label) == 1:
            return among.index(label)
    return None


def _plain(values: Any) -> Any:
    """An array of the entries as they are. Checking them is left to `as_floats`, which names the input."""
    if isinstance(values, Mapping):
        values = list(values.values())
    return np.array(values, dtype=object) if isinstance(values, list) else np.asarray(values)


def _key(name: Hashable) -> Hashable:
    if isinstance(name, int):
        return name
    if isinstance(name, tuple):
        return tuple(map(_key, name))
    text = " ".join(str(name).replace("\ufeff", "").split()).casefold()  # spreadsheets lead with a byte-order mark
    if text.isdecimal():
        return int(text)
    try:
        number = float(text)
    except ValueError:
        return text
    if not np.isfinite(number) or "_" in text:  # Python reads "1_2" as 12
        return text
    if number.is_integer():
        return number
    return float(f"{number:.{_DIGITS if abs(number) < _LARGE_NUMBER else _LARGE_NUMBER_DIGITS}g}")


def _mismatch(given: Labels, wanted: Labels) -> str:
    faults = []
    for one, other in ((given, wanted), (wanted, given)):
        counts, known = Counter(one.keys), set(other.keys)
        pairs = list(zip(one.names, one.keys, strict=True))
        if alone := [name for name, key in pairs if key not in known]:
            faults.append(f"only in {one.source}: {_listed(alone)}")
        if repeated := [name for name, key in pairs if counts[key] > 1]:
            faults.append(f"repeated in {one.source}: {_listed(repeated)}")
    return (
        f"{_capital(given.source)} cannot be matched with {wanted.source}. {_capital('; '.join(faults))}. "
        "Give both the same labels, each once, or pass a plain array to pair them by position."
    )


def _listed(names: Sequence[Hashable]) -> str:
    shown = ", ".join(repr(name) if isinstance(name, str) else str(name) for name in names[:_SHOWN])
    return shown if len(names) <= _SHOWN else f"{shown} and {len(names) - _SHOWN} more"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
