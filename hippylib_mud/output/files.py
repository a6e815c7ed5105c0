"""Replacing files so that a failure leaves the earlier ones whole. Needs no FEniCS or MPI."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(*paths: Path) -> Iterator[list[BinaryIO]]:
    """A new open file for each path. They take the paths' places, in order, only once all are whole and on disk."""
    targets = [path.resolve() for path in paths]  # so that a link keeps pointing at its file
    drafts = [target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part") for target in targets]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            streams: list[BinaryIO] = [stack.enter_context(draft.open("x+b")) for draft in drafts]
            yield streams
            for stream in streams:
                stream.flush()
                os.fsync(stream.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        # A failed write names no file, and a failed open names the draft.
        raise OSError(error.errno, error.strerror, " and ".join(map(str, paths))) from None
    finally:
        for draft in filter(Path.exists, drafts):
            draft.unlink()
