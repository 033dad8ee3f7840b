"""Compiled code on disk. It is disposable: any trouble with it costs a compilation, nothing more.

An entry is a list of parts. In its file each part follows its length, and both start on a cache line.
All that is encrypted, and a checksum follows. The secret is the entry's description, which is not stored.
Packed weights are described by a hash of the model's own, so they cannot be read without the model.
"""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import llvmlite
import numpy as np

from ... import __version__
from ...schema import write_atomically
from ..view import ALIGNMENT, aligned_bytes

MOST_BYTES = 256 << 20
MOST_ENTRY_BYTES = 64 << 20
MOST_ENTRIES = 2000
SUFFIX = ".minirt-code"
SEAL_BYTES = 4
CHUNK_BYTES = 256 << 10
LAYERS = "schema", "backends", "ops"  # the parts of minirt that decide what steps compile to

Parts: TypeAlias = Sequence[bytes | memoryview]


def folder() -> Path:
    if chosen := os.environ.get("MINIRT_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(base) if base else Path.home() / ".cache") / "minirt"


def cached(description: str, build: Callable[[], Parts]) -> Parts:
    """The parts that `description` determines: from disk, or else built."""
    if (parts := read(description)) is None:
        write(description, parts := build())
    return parts


def read(description: str) -> Parts | None:
    key = _key(description)
    try:
        path = _private_folder() / (key.hex() + SUFFIX)
        with path.open("rb", buffering=0) as file:
            file.readinto(entry := aligned_bytes(path.stat().st_size).data)
    except (OSError, RuntimeError):  # the latter if the user has no home
        return None
    rest, parts = entry[:-SEAL_BYTES], []
    if entry[-SEAL_BYTES:] != _seal(key, rest):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    _toggle_encryption(rest, description)
    while rest:
        end = ALIGNMENT + int.from_bytes(rest[:ALIGNMENT])
        parts.append(rest[ALIGNMENT:end])
        rest = rest[end + -end % ALIGNMENT :]
    return parts


def write(description: str, parts: Parts) -> None:
    if sum(map(len, parts)) > MOST_ENTRY_BYTES:
        return
    key, pieces = _key(description), []
    for part in parts:
        pieces += [len(part).to_bytes(ALIGNMENT), part, bytes(-len(part) % ALIGNMENT)]
    _toggle_encryption(content := memoryview(bytearray().join(pieces)), description)
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_private_folder() / (key.hex() + SUFFIX), [content, _seal(key, content)])
        _evict()


def _toggle_encryption(content: memoryview, description: str) -> None:
    """XOR with SHAKE's stream, in place. A description has one content, so no stream serves two."""
    secret = hashlib.sha512(_installation() + description.encode()).digest()
    data = np.frombuffer(content, np.uint8)
    for start in range(0, data.size, CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        chunk ^= np.frombuffer(hashlib.shake_128(secret + start.to_bytes(8)).digest(chunk.size), np.uint8)


def _key(description: str) -> bytes:
    return hashlib.sha256(_installation() + description.encode()).digest()


@functools.cache
def _installation() -> bytes:
    """So that an edited or upgraded generator never meets older code."""
    package = Path(__file__).parents[2]
    folders = [*(package / layer for layer in LAYERS), Path(llvmlite.__file__).parent / "binding"]
    stamps = sorted(stamp for top in folders if top.is_dir() for stamp in _stamps(str(top)))
    versions = __version__, llvmlite.__version__, np.__version__, sys.version
    return hashlib.sha256(repr((versions, stamps)).encode()).digest()


def _stamps(top: str) -> Iterator[tuple[str, int, int]]:
    """Each file's path, size and time of change, by which Python too tells that its bytecode is stale."""
    for entry in list(os.scandir(top)):
        if entry.is_file():
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _stamps(entry.path)


def _seal(key: bytes, content: memoryview) -> bytes:
    """It only has to reveal damage. The folder's owner is what keeps forgeries out."""
    return zlib.crc32(content, zlib.crc32(key)).to_bytes(SEAL_BYTES)


def _private_folder() -> Path:
    """What is in the cache gets executed, so nobody else may be able to put it there."""
    status = folder().stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & stat.S_IWOTH):
        raise PermissionError(folder())
    return folder()


def _evict() -> None:
    """Keep the entries used last."""
    entries = [(path.stat(), path) for path in folder().glob(f"*{SUFFIX}")]
    total = 0
    for count, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime)):
        total += status.st_size
        if total > MOST_BYTES or count >= MOST_ENTRIES:
            path.unlink(missing_ok=True)
