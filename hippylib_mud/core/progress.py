"""The progress of long work: a bar on a terminal, and a few plain lines in a log."""

import sys

from tqdm import tqdm

BAR_DELAY = 2.0  # seconds; quicker work shows nothing
FIRST_LINE = 20.0  # seconds. Each line then waits half as long again as the last,
LONGEST_SILENCE = 600.0  # up to this, so that an hour's work writes about a dozen.
SLOWING = 1.5


class _Lines(tqdm):
    """Under mpirun, and in a batch job, standard error is no terminal and nothing can be overwritten."""

    monitor_interval = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # the other call erases a bar
            print(self, file=self.fp, flush=True)
            self.mininterval: float = min(SLOWING * self.mininterval, LONGEST_SILENCE)
        return False


def progress_bar(task: str, unit: str, total: int | None = None, rank: int = 0) -> tqdm:
    """It shows on the standard error of MPI rank 0, once the work has lasted a while."""
    common = {"desc": task, "unit": f" {unit}", "total": total, "leave": False}
    if rank > 0 or sys.stderr is None:
        return tqdm(**common, disable=True)
    if sys.stderr.isatty():
        return tqdm(**common, delay=BAR_DELAY)
    line = "{desc}: {n} of {total}{unit} in {elapsed}, {remaining} to go" if total else "{desc}: {n}{unit} in {elapsed}"
    return _Lines(**common, bar_format=line, delay=FIRST_LINE, mininterval=FIRST_LINE, miniters=1, smoothing=0)
