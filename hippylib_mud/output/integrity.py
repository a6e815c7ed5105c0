"""Finding damage in a file before HDF5 parses it, because HDF5 can hang on damage. Needs no FEniCS or MPI.

A sealed file holds its own digest in the user block: the bytes before the superblock, which HDF5 skips.
"""

import hashlib
from typing import BinaryIO

SEAL_BYTES = 512  # the smallest user block
LIBRARY_VERSIONS = ("v108", "v108")  # fixes the superblock's layout, and lets HDF5 1.8 read the file

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# While a program has the file open for writing, HDF5 changes the superblock's flags, and so its checksum.
# The digest leaves both out. HDF5 tests that checksum itself.
_SUPERBLOCK_BYTES = 48
_FLAGS_AT = 11
_CHECKSUM_AT = 44
_READ_BYTES = 2**20

_HEAP_SIGNATURE = b"GCOL"
_HEAP_HEADER_BYTES = 16  # of the heap and of each object in it; the last 8 give the size
_HEAP_ENDS_BY = 2**16  # in version 1, the only heap takes 4 kB and precedes all datasets


class DamageError(OSError):
    """A file is not as it was written."""


def seal(stream: BinaryIO) -> None:
    """Write the digest of a finished file into its user block."""
    block = _user_block(stream)
    stream.seek(0)
    stream.write(block)


def require_intact(stream: BinaryIO) -> None:
    """Test a sealed file's digest. Of an unsealed one, test the part that HDF5's own checksums leave out."""
    stream.seek(0)
    head = stream.read(_HEAP_ENDS_BY)
    if head.startswith(_SIGNATURE):
        _require_sound_heap(head)
    elif head[:SEAL_BYTES] != _user_block(stream):
        raise DamageError("it does not begin with the digest of its content. Editing a stored result does that too.")


def _user_block(stream: BinaryIO) -> bytes:
    stream.seek(SEAL_BYTES)
    superblock = stream.read(_SUPERBLOCK_BYTES)
    digest = hashlib.sha256(superblock[:_FLAGS_AT] + superblock[_FLAGS_AT + 1 : _CHECKSUM_AT])
    while piece := stream.read(_READ_BYTES):
        digest.update(piece)
    return f"hippylib-mud sha256 {digest.hexdigest()}\n".encode().ljust(SEAL_BYTES, b"\0")


def _require_sound_heap(head: bytes) -> None:
    """The objects of the heap, which holds the text attributes, must fill it exactly. Else HDF5 can loop for ever."""

    def number(at: int, size: int) -> int:
        return int.from_bytes(head[at : at + size], "little")

    start = head.find(_HEAP_SIGNATURE)
    if start < 0:
        return  # HDF5 refuses a heap with no signature
    at, end = start + _HEAP_HEADER_BYTES, start + number(start + 8, 8)
    while at + _HEAP_HEADER_BYTES <= end and number(at, 2):  # object 0 is the free space, and comes last
        size = number(at + 8, 8)
        at += _HEAP_HEADER_BYTES + size + -size % 8
    left = end - at
    if left < 0 or (left >= _HEAP_HEADER_BYTES and number(at + 8, 8) != left):
        raise DamageError("the sizes of its text attributes do not add up.")
