"""One line of progress in place of the form compiler's many, for a script that asks for it."""

import logging
import sys
import warnings

import dolfin  # noqa: F401  (it sets up the loggers, and would undo our level)
from ffc.quadrature.deprecation import QuadratureRepresentationDeprecationWarning  # the import enables the warning

from ..core.parallel import world

STARTED, FINISHED = "Calling FFC just-in-time", "Compilation succeeded"
IDLE = "Ignoring precision in integral metadata"  # said of every stock prior, which sets no precision
LINE = "Compiling forms, which later runs will reuse"


class _Progress(logging.Filter):
    """A count that is erased after each form on a terminal, and a single line in a log."""

    def __init__(self, build_level: int) -> None:
        super().__init__()
        self._build_level, self._count, self._open = build_level, 0, 0

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage().strip()
        if message.startswith(STARTED):
            self._count, self._open = self._count + 1, self._open + 1
            self._show(first=self._count == 1)
            return False
        if self._open and (
            message.startswith(FINISHED) or (record.name == "dijitso" and record.levelno >= logging.INFO)
        ):
            # A form's elements are compiled within it, and a failure ends them all.
            self._open = self._open - 1 if message.startswith(FINISHED) else 0
            self._show()
        return record.levelno >= self._build_level if record.name == "dijitso" else not message.startswith(IDLE)

    def _show(self, first: bool = False) -> None:
        if world().rank > 0 or sys.stderr is None:
            return
        if sys.stderr.isatty():
            print("\r\033[K" + f"{LINE}: {self._count}" * bool(self._open), end="", file=sys.stderr, flush=True)
        elif first:
            print(f"{LINE}.", file=sys.stderr, flush=True)


def quiet_compiler() -> None:
    """From now on, show one line on rank 0's standard error while forms compile, and not one for each form.

    It also hides the two notices about quadrature that hIPPYlib's priors cause. Every other message, a failed
    compilation's included, appears as before. Nothing in the package calls this for you.
    """
    forms, builds = logging.getLogger("FFC"), logging.getLogger("dijitso")
    if not any(isinstance(other, _Progress) for other in forms.filters):
        progress = _Progress(builds.getEffectiveLevel())
        forms.addFilter(progress)
        builds.addFilter(progress)
        builds.setLevel(logging.DEBUG)  # only there does it tell that a library is finished
    warnings.filterwarnings("ignore", category=QuadratureRepresentationDeprecationWarning)
