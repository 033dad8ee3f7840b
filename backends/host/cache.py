"""Compiled code on disk. It is disposable: any trouble with it costs a compilation, nothing more."""

import contextlib
import functools
import hashlib
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm

from ... import __version__
from ...schema import write_atomically
from ..view import DType

MOST_BYTES = 64 << 20
MOST_ENTRIES = 2000
SUFFIX = ".minirt-code"


def folder() -> Path:
    if chosen := os.environ.get("MINIRT_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(base) if base else Path.home() / ".cache") / "minirt"


def cached(description: object, build: Callable[[], bytes]) -> bytes:
    """The bytes that `description`, of tuples and plain values, determines: from disk, or else built."""
    key = hashlib.sha256(_generator() + json.dumps(description, default=_plain).encode()).digest()
    with contextlib.suppress(OSError, RuntimeError):  # the latter if the user has no home
        path = _private_folder() / (key.hex() + SUFFIX)
        entry = path.read_bytes()
        if entry[:32] == _seal(key, entry[32:]):
            with contextlib.suppress(OSError):
                path.touch()
            return entry[32:]
    code = build()
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_private_folder() / (key.hex() + SUFFIX), _seal(key, code) + code)
        _evict()
    return code


@functools.cache
def _generator() -> bytes:
    """So that an edited or upgraded generator never meets older code."""
    sources = b"".join(source.read_bytes() for source in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(f"{__version__} {llvm.llvm_version_info}".encode() + sources).digest()


def _plain(value: bytes | DType) -> str:
    return value.hex() if isinstance(value, bytes) else value.str


def _seal(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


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
