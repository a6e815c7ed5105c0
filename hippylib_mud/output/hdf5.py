"""HDF5 files that HDF5 itself never opens. Needs no FEniCS or MPI.

HDF5 crashes after a failed write, and takes locks that some file systems lack. So it only lays a file out in
memory, and Python does the writing and the reading.
"""

import importlib.util
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from .files import replacing
from .integrity import LIBRARY_VERSIONS, SEAL_BYTES, require_intact, seal

if TYPE_CHECKING:
    import h5py

type Shapes = Mapping[str, tuple[tuple[int, ...], str]]
"""The shape and NumPy type of each large dataset, by its name."""
type Slabs = Iterable[tuple[str, np.ndarray]]
"""A dataset's name and its next rows. Each dataset's rows come in order, but datasets may alternate."""
type Describe = Callable[[h5py.File], None]
"""Adds the attributes, groups and small datasets, which are held in memory until they are written."""

# What h5py makes of HDF5's complaints, and of names that lead nowhere.
_UNREADABLE = (OSError, KeyError, RuntimeError, TypeError, OverflowError, UnicodeError)


def import_h5py() -> ModuleType:
    """Import h5py, which only files need. If that fails, raise an ImportError that says what to install."""
    try:
        import h5py
    except Exception as error:  # with a second HDF5 library in the process, the import raises ValueError
        if importlib.util.find_spec("dolfin"):
            remedy = (
                "h5py must use the same HDF5 as FEniCS, which pip's does not. Run `pip uninstall h5py`, and install "
                "h5py from conda-forge."
            )
        else:
            remedy = (
                "Run `python -m pip install h5py`. If PyPI has no wheel of h5py for this Python, that needs a C "
                "compiler and the HDF5 headers (libhdf5-dev on Debian); Python 3.14 has a wheel."
            )
        raise ImportError(
            f"Reading and writing HDF5 files needs h5py, which cannot load ({type(error).__name__}: {error}).\n"
            f"{remedy}\nSee docs/installation.md."
        ) from error
    return h5py


def write_sealed(path: Path, describe: Describe, shapes: Shapes, slabs: Slabs) -> None:
    """Write a file with a digest of itself. A failure is an OSError, and leaves an earlier file whole."""
    with replacing(path) as (stream,):
        write_hdf5(stream, shapes, slabs, describe, user_block=SEAL_BYTES)
        seal(stream)


def write_hdf5(
    stream: BinaryIO, shapes: Shapes, slabs: Slabs, describe: Describe | None = None, user_block: int = 0
) -> None:
    """Fill an empty open file, holding one slab at a time."""
    outline = _Outline()
    with import_h5py().File(outline, "w", libver=LIBRARY_VERSIONS, userblock_size=user_block) as file:
        if describe:
            describe(file)
        positions = {name: _reserve(file, name, *shapes[name]) for name in shapes}
    for position, piece in outline.pieces:
        stream.seek(position)
        stream.write(piece)
    missing = {name: shape[0] for name, (shape, _) in shapes.items()}
    for name, rows in slabs:
        missing[name] -= len(rows)
        if rows.size:
            stream.seek(positions[name])
            positions[name] += stream.write(np.ascontiguousarray(rows, shapes[name][1]).data)
    if any(missing.values()):
        raise RuntimeError(f"The slabs do not fill their datasets. Rows missing: {missing}.")
    stream.truncate(outline.size)


@contextmanager
def reading(path: Path, what: str) -> Iterator[h5py.File]:
    """The file, whoever else has it open. Damage, found now or in the body, is a ValueError that names `what`."""
    h5py = import_h5py()
    with path.open("rb") as stream:
        try:
            require_intact(stream)
            with h5py.File(stream, "r") as file:
                yield file
        except _UNREADABLE as error:
            raise ValueError(f"{path} is truncated, damaged, or not {what}: {error}") from None


def _reserve(file: h5py.File, name: str, shape: tuple[int, ...], dtype: str) -> int:
    """Where the rows of a new dataset go in the file, one after another."""
    h5py = import_h5py()
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)  # with no fill value, this writes nothing
    return file.create_dataset(name, shape, dtype, dcpl=properties).id.get_offset()


class _Outline(io.RawIOBase):
    """A file in memory that holds only what was written to it, and not the gaps."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.size = self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, buffer: Any) -> int:
        piece = bytes(buffer)
        self.pieces.append((self._position, piece))
        self._position += len(piece)
        self.size = max(self.size, self._position)
        return len(piece)

    def readinto(self, buffer: Any) -> int:
        start, content = self._position, bytearray(len(buffer))
        for position, piece in self.pieces:  # later pieces overwrite earlier ones
            low, high = max(position, start), min(position + len(piece), start + len(content))
            if low < high:
                content[low - start : high - start] = piece[low - position : high - position]
        memoryview(buffer).cast("B")[:] = content
        self._position += len(content)
        return len(content)
