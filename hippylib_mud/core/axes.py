"""Labels that name an axis of space, such as "Y", "x [m]" or "easting"."""

import re
from collections.abc import Hashable, Sequence

from .labels import Labels

_AXES = {
    **dict.fromkeys(["x", "ux", "vx", "east", "easting", "lon", "long", "longitude"], 0),
    **dict.fromkeys(["y", "uy", "vy", "north", "northing", "lat", "latitude"], 1),
    **dict.fromkeys(["z", "uz", "vz"], 2),
}


def axis_order(labels: Labels) -> list[int]:
    """The places of the labels in the order x, y, z. Labels that name no axis stand as they are.

    Raises:
        ValueError: Only some name an axis, and those are out of place; or two name the same one.
    """
    count = len(labels.names)
    axes = _numbers(labels.names) or [_axis(name) for name in labels.names]
    named = {place: axis for place, axis in enumerate(axes) if axis is not None}
    if len(set(named.values())) == count:
        return sorted(named, key=named.__getitem__)
    # z is the last axis in any dimension, as in (r, z).
    if all(place == min(axis, count - 1) for place, axis in named.items()):
        return list(range(count))
    raise ValueError(
        f"The order of the axes is unclear from {labels.source}, {labels.names}. "
        "Name them x, y and z, or pass a plain array in the mesh's order."
    )


def _axis(name: Hashable) -> int | None:
    axes = {_AXES[word] for word in re.findall("[a-z]+", str(name).casefold()) if word in _AXES}
    return axes.pop() if len(axes) == 1 else None


def _numbers(names: Sequence[Hashable]) -> Sequence[int | None]:
    """The numbers of labels that differ in nothing else, such as x0 and x1, or 0 and 1; otherwise none."""
    matches = [re.fullmatch(r"(\D*)(\d)\W*", str(name).strip().casefold()) for name in names]
    parts = [match.groups() for match in matches if match]
    if len(parts) < len(names) or len({stem for stem, _ in parts}) > 1:
        return []
    return [int(number) for _, number in parts]
