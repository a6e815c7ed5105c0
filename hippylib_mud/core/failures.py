"""Distinguishing a parameter at which a model has no solution from a model that has stopped working."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .protocols import ForwardSolveError

# A model that fails at random in half of its calls fails so many repetitions with a probability of 1e-6.
MAX_REPETITIONS = 20


class FailureMonitor:
    """Repeat the first successful call after failures, and raise a RuntimeError if it no longer succeeds.

    Retry loops catch only `ForwardSolveError`, so a permanent failure ends them all. The check runs after
    `first_check` consecutive failures, and again each time their number doubles.
    """

    def __init__(self, first_check: int = 1) -> None:
        self._first_check = self._next_check = first_check
        self._failure_count = 0
        self._reference_arguments: tuple[Any, ...] | None = None

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`. Pass the same function each time. Collective if the function is."""
        try:
            value = function(*arguments)
        except ForwardSolveError as error:
            self._failure_count += 1
            if self._failure_count >= self._next_check:
                self._next_check *= 2
                self._repeat_reference_call(function, error)
            raise
        self._failure_count, self._next_check = 0, self._first_check
        self._reference_arguments = self._reference_arguments or arguments
        return value

    def _repeat_reference_call(self, function: Callable[..., object], error: ForwardSolveError) -> None:
        if self._reference_arguments is None:
            return
        for _ in range(MAX_REPETITIONS):
            with suppress(ForwardSolveError):
                function(*self._reference_arguments)
                return
        raise RuntimeError(
            f"The model has stopped working: it failed {MAX_REPETITIONS} times at a parameter where it had succeeded. "
            f"{error}"
        ) from error.__cause__ or error
