"""Sharing work between ranks, and showing its progress."""

import re
import time

import pytest

from hippylib_mud.core import groups, progress
from hippylib_mud.core.parallel import ALONE, world

COMM = world()
pytestmark = pytest.mark.parallel
several = pytest.mark.skipif(COMM.size == 1, reason="needs several ranks")
PIECES = 200
SLOW = 0.25  # seconds: the slow rank would need 25 for its share, and the others need none for theirs


@several
def test_a_slow_group_is_relieved_and_no_piece_is_done_twice():
    done = []

    def work(index):
        time.sleep(SLOW * (COMM.rank == 1))
        done.append(index)
        return index**2

    assert groups.Groups(ALONE, COMM).share(work, 64) == [index**2 for index in range(64)]
    each = COMM.allgather(done)
    assert sorted(index for part in each for index in part) == list(range(64))
    assert len(each[1]) < 64 / COMM.size / 2


@several
def test_one_groups_failure_stops_the_others_with_its_message():
    done, shared = [], groups.Groups(ALONE, COMM)

    def work(index):
        if index == 1:
            raise ValueError("the licence has expired")
        time.sleep(SLOW)
        done.append(index)

    with pytest.raises(ValueError, match="the licence has expired"):
        shared.share(work, PIECES)
    assert len(done) < PIECES / COMM.size / 2
    assert shared.share(abs, 5) == list(range(5))


def test_a_log_gets_a_few_plain_lines_from_one_rank(monkeypatch, capsys):
    shared = groups.Groups(ALONE, COMM)
    with shared.progress("quick", "samples", 3) as bar:
        shared.share(abs, 3, bar)
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(progress, "FIRST_LINE", 0.002)
    monkeypatch.setattr(progress, "SLOWING", 10)
    with shared.progress("correcting", "samples", 40) as bar:
        shared.share(lambda _: time.sleep(0.005), 40, bar)
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert 0 < len(lines) < 7 if COMM.rank == 0 else not lines
    assert all(re.fullmatch(r"correcting: \d+ of 40 samples in [\d:]+, [\d:]+ to go", line) for line in lines)
