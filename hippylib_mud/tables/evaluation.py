"""A user's model run over a table of samples, shared among MPI ranks when there are several."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.groups import Groups
from ..core.inputs import Floats, as_vector
from ..core.labels import Labels, align_vector, column_labels, entry_labels, positions, row_labels
from ..core.parallel import ALONE, Comm, together, world
from .labelled_array import labelled
from .rows import as_table

Outcome = tuple[Floats, Labels | None] | str  # a model's outputs and their labels, or why there are none


@dataclass(frozen=True)
class Evaluations:
    """The samples at which the model worked, its outputs there, and what went wrong at the others.

    `samples` and `qoi` are NumPy arrays that carry any labels on to `DensityProblem`.
    """

    samples: Floats
    qoi: Floats
    succeeded: NDArray[np.bool_]
    """A mask over the rows that were given, for selecting their weights."""
    failures: dict[int, str]
    """The reason for each failure, by row."""

    def __str__(self) -> str:
        if not self.failures:
            return f"All {len(self.succeeded)} model evaluations succeeded."
        row, reason = next(iter(self.failures.items()))
        share = f"{len(self.failures)} of {len(self.succeeded)}"
        return f"{share} model evaluations failed, first at samples[{row}]: {reason}"


def evaluate_model(model: Callable[[Floats], ArrayLike], samples: ArrayLike, comm: Comm = None) -> Evaluations:
    """`model` at each row of `samples`. Collective over `comm`, by default all ranks.

    Every rank passes the same samples and gets the whole result, which does not depend on the
    number of ranks. Each call of the model runs on one rank, so it must not communicate.
    The model gets an array, and may name its outputs by returning a series or a dictionary.
    An exception, a value that is not finite, or an odd number or naming of outputs is a failure: the
    sample is left out, with a warning. If every sample fails, the error is raised on every rank.
    """
    groups = Groups(ALONE, world() if comm is None else comm)
    table = _agreed_table(samples, groups.everyone)
    with groups.progress("Evaluating the model", "samples", len(table)) as bar:
        outcomes = groups.share(lambda row: _attempt(model, table[row]), len(table), bar)

    if all(isinstance(outcome, str) for outcome in outcomes):
        raise ValueError(f"The model failed at all {len(table)} samples, first with {outcomes[0]}")
    size, outputs = _usual(outcomes)
    arranged = [_arrange(outcome, size, outputs) for outcome in outcomes]
    failures = {row: outcome for row, outcome in enumerate(arranged) if isinstance(outcome, str)}
    succeeded = ~np.isin(np.arange(len(table)), list(failures))
    qoi = np.array([arranged[row] for row in np.flatnonzero(succeeded)])
    rows = row_labels(samples, "samples")
    rows = rows and Labels([rows.names[row] for row in np.flatnonzero(succeeded)], rows.source)
    kept = labelled(table[succeeded], rows, column_labels(samples, "samples"))
    result = Evaluations(kept, labelled(qoi, rows, outputs), succeeded, failures)
    if failures:
        # The same on every rank, since a filter that makes warnings errors must stop them all.
        warnings.warn(
            f"{result}\nThey are left out, which removes their region from the initial density.", stacklevel=2
        )
    return result


def _agreed_table(samples: ArrayLike, comm: Comm) -> Floats:
    """The checked samples. A fault on any rank raises on all, so that none is left waiting."""
    with together(comm):
        table = as_table(samples, "samples")
        names = repr((row_labels(samples, "samples"), column_labels(samples, "samples")))
    if len(set(comm.allgather((table.shape, hashlib.sha256(table.tobytes() + names.encode()).digest())))) > 1:
        raise ValueError("samples differs between ranks. Draw them with the same seed on every rank.")
    return table


def _attempt(model: Callable[[Floats], ArrayLike], sample: Floats) -> Outcome:
    """The outputs, or the reason that there are none. Nothing escapes to strand the other ranks."""
    try:
        output = model(sample.copy())
        return as_vector(align_vector(output, "output", None), "output"), entry_labels(output, "the output")
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"


def _usual(outcomes: list[Outcome]) -> tuple[int, Labels | None]:
    """The number of outputs that most samples give, and their labels in the order of the first such sample."""
    worked = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    size = Counter(len(values) for values, _ in worked).most_common(1)[0][0]
    named = [labels for values, labels in worked if labels and len(values) == size]
    if not named:
        return size, None
    keys = Counter(frozenset(labels.keys) for labels in named).most_common(1)[0][0]
    first = next(labels for labels in named if frozenset(labels.keys) == keys)
    return size, Labels(list(range(size)) if first.shuffled else first.names, "the usual outputs")


def _arrange(outcome: Outcome, size: int, usual: Labels | None) -> Floats | str:
    """The outputs in the usual order, or the reason that they do not count."""
    if isinstance(outcome, str):
        return outcome
    values, labels = outcome
    if len(values) != size:
        return f"{len(values)} outputs, where most samples give {size}"
    try:
        order = positions(labels, usual)
    except ValueError as error:
        return str(error)
    return values if order is None else values[order]
