"""What every plot shares."""

import gc
from os import PathLike
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.parallel import world
from .files import replacing

type FilePath = str | PathLike[str]

# One colour for one thing, in every picture; told apart by colour-blind readers too.
COLORS = {
    "initial": "#7f7f7f",
    "predicted": "#7f7f7f",
    "observed": "#000000",
    "updated": "#0072b2",
    "posterior": "#d55e00",
    "other": "#009e73",
}


def panels(count: int, width: float = 4.2, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """A figure with a row of panels. It bypasses pyplot, so it needs no display and no closing."""
    collect_under_mpi()
    figure = Figure(figsize=(count * width, height), layout="compressed")
    return figure, [figure.add_subplot(1, count, i + 1) for i in range(count)]


def finish(figure: Figure, path: FilePath | None, rank: int = 0) -> Figure:
    """The figure, written to `path` if there is one and this is MPI rank 0. A failure leaves an earlier file whole."""
    if path is not None and rank == 0:
        target = Path(path)
        if not target.suffix:  # as Matplotlib does
            target = target.with_name(f"{target.name.rstrip('.')}.{figure.canvas.get_default_filetype()}")
        with replacing(target) as (stream,):
            figure.savefig(stream, format=target.suffix[1:], dpi=110, bbox_inches="tight")
    collect_under_mpi()
    return figure


def collect_under_mpi() -> None:
    """Drawing leaves reference cycles that hold the caller's frames, and so its PETSc objects, on rank 0 alone.
    Ranks that destroy those at different times hang, so no cycle may wait for an automatic collection."""
    if world().size > 1:
        gc.collect()
