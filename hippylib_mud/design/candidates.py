"""The sensors to choose from, each with its rows among the data."""

from collections.abc import Hashable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from ..core.inputs import Floats, as_count
from ..core.labels import Labels, find
from ..core.protocols import Data


class Candidates:
    """They are numbered from 0. In `order`, each one's rows are together, and so are those with equally many."""

    def __init__(self, sensors: np.ndarray, names: list[Hashable] | None = None) -> None:
        """`sensors` has each datum's."""
        self.sensors, self.names = sensors, names
        self._widths = np.bincount(sensors)
        self.count = len(self._widths)
        self.order = np.lexsort((sensors, self._widths[sensors]))
        self._starts = np.unique(sensors[self.order], return_index=True)[1]

    @classmethod
    def of(cls, data: Data, groups: Any = None) -> Candidates:
        """The data's own sensors, or else the user's groups: numbers in ascending order, and names as they come."""
        if groups is None:
            return cls(data.sensors, data.sensor_names)
        labels = np.ravel(groups)
        if len(labels) != data.size:
            raise ValueError(f"groups must have an entry for each of the {data.size} data, but has {len(labels)}.")
        if labels.dtype.kind in "iuf":
            return cls(np.unique(labels, return_inverse=True)[1])
        numbers = {name: number for number, name in enumerate(dict.fromkeys(labels.tolist()))}
        return cls(np.array([numbers[name] for name in labels.tolist()]), list(numbers))

    def rows(self, chosen: Iterable[int]) -> list[int]:
        """These sensors' places in `order`."""
        return [self._starts[sensor] + row for sensor in chosen for row in range(self._widths[sensor])]

    def by_width(self, ordered: Floats) -> Iterator[tuple[np.ndarray, Floats]]:
        """The sensors with equally many rows, and a view of theirs as sensors × rows × columns."""
        for width in np.unique(self._widths):
            members = np.flatnonzero(self._widths == width)
            start = self._starts[members[0]]
            yield members, ordered[start : start + len(members) * width].reshape(len(members), width, ordered.shape[1])

    def read(self, given: Any, name: str) -> list[int]:
        """The numbers of sensors that a user gives by number, by name or as a mask."""
        entries = [] if given is None else list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if len(entries) == self.count and all(isinstance(entry, bool | np.bool_) for entry in entries):
            return np.flatnonzero(entries).tolist()
        labels = Labels(self.names or [], "the sensors' names")
        numbers = []
        for entry in entries:
            number = as_count(entry, f"Each of {name}", minimum=0) if isinstance(entry, Real) else find(entry, labels)
            if number is None or number >= self.count:
                raise ValueError(
                    f"{name} has {entry!r}, which is not one of the {self.count} candidates. Give their numbers, "
                    f"from 0{', or their names' if self.names else ''}."
                )
            numbers.append(number)
        return list(dict.fromkeys(numbers))
