"""Sharing independent work between groups of ranks, each with its own copy of the model."""

import time
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from .inputs import Floats, as_count
from .parallel import Comm, everywhere, together
from .progress import progress_bar

ROUND_OFF = 1e-9  # relative, between processors of different kinds
SHORTEST_ROUND = 0.1  # seconds: quicker work is not worth dealing anew


class Groups:
    """A copy of the model lives on the ranks `own`. Every group does all work that is not given to `share`."""

    def __init__(self, own: Comm, everyone: Comm = None) -> None:
        self.own, self.everyone = own, own if everyone is None else everyone
        self.count, self.index, self._sharing = 1, 0, False
        if everyone is None:
            return
        members = everyone.allgather((own.bcast(everyone.rank), own.size))
        leaders = sorted({leader for leader, _ in members})
        if {size for _, size in members} != {everyone.size / len(leaders)}:
            raise ValueError(
                "comm must consist of whole groups of ranks, all of one size, each with its own copy of the model. "
                f"It has {everyone.size} ranks, and the copies lie on {sorted({size for _, size in members})}."
            )
        self.count, self.index = len(leaders), leaders.index(members[everyone.rank][0])

    def seed(self, seed: int | None) -> int:
        """The user's seed, or else a fresh one that all groups have."""
        return (
            self.everyone.bcast(np.random.SeedSequence().entropy) if seed is None else as_count(seed, "seed", minimum=0)
        )

    def require_same(self, values: Floats, message: str) -> None:
        """Refuse values that differ between groups by more than round-off, unless each is at work of its own."""
        if self.count > 1 and not self._sharing:
            first = self.share(lambda _: values, 1)[0]
            same = first.shape == values.shape and np.allclose(values, first, ROUND_OFF, 0, equal_nan=True)
            if not everywhere(self.everyone, same):
                raise ValueError(message)

    def progress(self, task: str, unit: str, total: int | None = None) -> tqdm:
        return progress_bar(task, unit, total, self.everyone.rank)

    def share[T](self, work: Callable[[int], T], count: int, bar: tqdm | None = None) -> list[T]:
        """work(i) for each i below count, on every rank. What it raises in one group is raised in all.

        Each rank gets the value from the rank at its own place in another group, so a value may hold a block.
        Work that is itself being shared is not shared again.
        """
        if self.everyone.size == 1 and bar is None:
            return [work(i) for i in range(count)]
        nested, self._sharing = self._sharing, True
        try:
            if self.count > 1 and not nested:
                return self._deal(work, count, bar)
            with together(self.own):
                return [_counted(work(i), bar) for i in range(count)]
        finally:
            self._sharing = nested

    def _deal[T](self, work: Callable[[int], T], count: int, bar: tqdm | None) -> list[T]:
        """In rounds: when one group runs out of work or fails, all stop, and what is left is dealt anew."""
        peers, values, owners = self.everyone.Split(self.own.rank, self.index), dict[int, T](), dict[int, int]()
        before = 0 if bar is None else bar.n
        try:
            while left := [i for i in range(count) if i not in owners]:
                with together(self.everyone), _Round(peers, self.own, len(left) > self.count) as round_:
                    for i in left[self.index :: self.count]:
                        with together(self.own):
                            values[i] = work(i)
                        if bar is not None:  # a guess at what the others have done
                            bar.update(min(self.count, before + count - bar.n))
                        if round_.is_over():
                            break
                owners = {i: group for group, done in enumerate(peers.allgather(list(values))) for i in done}
                if bar is not None:
                    bar.n = before + len(owners)
            return [peers.bcast(values.get(i), root=owners[i]) for i in range(count)]
        finally:
            peers.Free()


def _counted[T](value: T, bar: tqdm | None) -> T:
    if bar is not None:
        bar.update()
    return value


class _Round:
    """A group that leaves it tells the others, who look for that between their pieces of work."""

    def __init__(self, peers: Comm, own: Comm, may_end_early: bool) -> None:
        self._peers, self._own, self._began = peers, own, time.monotonic()
        self._others = [group for group in range(peers.size) if may_end_early and group != peers.rank]

    def __enter__(self) -> _Round:
        return self

    def is_over(self) -> bool:
        lasted = time.monotonic() - self._began > SHORTEST_ROUND
        return self._own.bcast(lasted and self._peers.iprobe())

    def __exit__(self, *_: object) -> None:
        sent = [self._peers.isend(None, group) for group in self._others]
        for group in self._others:
            self._peers.recv(source=group)
        for request in sent:
            request.wait()
