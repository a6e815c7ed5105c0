"""The share of a solve's time in the libraries' assemblies, factorizations and triangular solves."""

import argparse
import functools
import time
from collections import Counter, defaultdict
from typing import Any

import dolfin as dl

import hippylib_mud as mud
from benchmarks.measure import header, measured, row
from benchmarks.speed import cases
from hippylib_mud.fenics.factorization import Factorization

seconds: dict[str, float] = defaultdict(float)
calls: Counter[str] = Counter()


def clock(owner: object, name: str) -> None:
    original = getattr(owner, name)

    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        value = original(*args, **kwargs)
        seconds[name] += time.perf_counter() - began
        calls[name] += 1
        return value

    setattr(owner, name, timed)


def main() -> None:
    for owner, name in [(dl, "assemble"), (Factorization, "update"), (Factorization, "solve")]:
        clock(owner, name)
    header("case", "sensors", "assemblies", "factorizations", "solves", "floor", "whole", "share")
    for name, (builder, size, counts) in list(cases(argparse.Namespace(variant=False, mesh=None)).items())[:4]:
        mud.solve(builder(min(size // 3, 16), 10).model)  # compiles
        for count in counts:
            model = builder(size, count).model
            seconds.clear()
            calls.clear()
            whole = measured(functools.partial(mud.solve, model)).seconds
            parts = [f"{calls[part]} in {seconds[part]:.2f}" for part in ("assemble", "update")]
            floor = sum(seconds.values())
            times = [f"{value:.2f}" for value in (seconds["solve"], floor, whole)]
            row(name, count or "field", *parts, *times, f"{floor / whole:.0%}")


if __name__ == "__main__":
    main()
