"""A table that a package's modules fill as they are imported, and that imports them only when it must."""

import functools
import importlib
import sys
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import TypeVar

Entry = TypeVar("Entry")


class LazyTable(MutableMapping[str, Entry]):
    """A model uses a few of the operators, and importing them all takes longer than preparing it."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[str, Entry] = {}
        self._is_complete = False

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            self._import_until(name)
        return self._entries[name]

    def __setitem__(self, name: str, entry: Entry) -> None:
        self._entries[name] = entry

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._import_until(None)
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        self._import_until(None)
        return len(self._entries)

    def override(self, name: str, entry: Entry) -> None:
        """Set an entry of the user's. Any module that has one is imported first, so it cannot undo this."""
        self.get(name)
        self[name] = entry

    def _import_until(self, name: str | None) -> None:
        """Import modules until one of them adds `name`."""
        if self._is_complete:
            return
        for module in _modules(self._package, f'"{name}"'.encode(errors="replace")):
            earlier = dict(self._entries)
            importlib.import_module(module)
            self._entries.update(earlier)  # what a user has put in a builtin's place stays there
            if name in self._entries:
                return
        self._is_complete = True


def _modules(package: str, text: bytes) -> Iterator[str]:
    """The modules whose source holds the text, first those with it in a decorator, and then all of them."""
    found = {module: source for module, source in _sources(package).items() if text in source}
    yield from sorted(found, key=lambda module: not _is_in_decorator(found[module], text))
    import pkgutil

    yield from (module.name for module in pkgutil.walk_packages(sys.modules[package].__path__, f"{package}."))


def _is_in_decorator(source: bytes, text: bytes) -> bool:
    return any(b"\n@" in before[-20:] for before in source.split(text)[:-1])


@functools.cache
def _sources(package: str) -> dict[str, bytes]:
    files = sorted(Path(sys.modules[package].__path__[0]).glob("*/[a-z]*.py"), key=str)
    return {f"{package}.{file.parent.name}.{file.stem}": file.read_bytes() for file in files}
