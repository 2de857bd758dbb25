"""Compiled kernels and timings, kept between processes.

An entry is one file, named by a hash of its key, that starts with a hash of its key and contents.
It is written whole and then renamed, so processes can share the folder. What the cache cannot do, it skips.
"""

import contextlib
import hashlib
import os
import time
from pathlib import Path

from absl import logging

from tfbridge.files import PARTIAL_SUFFIX, write_file

LARGEST_SIZE = 1 << 30
WRITES_BETWEEN_TRIMS = 256
LONGEST_WRITE_SECONDS = 3600
_DIGEST_SIZE = hashlib.sha256().digest_size


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TFBRIDGE_CACHE_DIR") or Path(home, "tfbridge"))


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


class DiskCache:
    def __init__(self, folder: Path, largest_size: int = LARGEST_SIZE) -> None:
        self._folder, self._largest_size = folder / "entries", largest_size
        self._writes = 0

    def get(self, *key: object) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes() if self._is_private() else b""
        except OSError:
            return None
        data = stored[_DIGEST_SIZE:]
        if stored[:_DIGEST_SIZE] != _seal(path.name, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def put(self, *key: object, data: bytes) -> None:
        path = self._path(key)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self._is_private():
                raise PermissionError("it belongs to another user, or others can write to it")
            write_file(path, _seal(path.name, data) + data, 0o600)
            if self._writes % WRITES_BETWEEN_TRIMS == 0:
                self.trim()
            self._writes += 1
        except OSError as error:
            message = (
                "tfbridge cannot keep kernels in %s (%s). Set TFBRIDGE_CACHE_DIR to a folder of your own."
            )
            logging.log_first_n(logging.WARNING, message, 1, self._folder, error)

    def is_empty(self) -> bool:
        try:
            with os.scandir(self._folder) as entries:
                return not any(entries)
        except OSError:
            return True

    def trim(self) -> None:
        """Remove the entries that were used longest ago, down to the largest size, and killed writes."""
        entries = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            is_stale = path.suffix == PARTIAL_SUFFIX and time.time() - status.st_mtime > LONGEST_WRITE_SECONDS
            total += 0 if is_stale else status.st_size
            if is_stale or total > self._largest_size:
                path.unlink(missing_ok=True)

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()

    def _is_private(self) -> bool:
        """Entries become code on the GPU, so nobody else may be able to write them."""
        status = self._folder.stat()
        return status.st_uid in (os.getuid(), 0) and not status.st_mode & 0o022


class Shelf:
    """The entries of a cache whose keys begin alike."""

    def __init__(self, cache: DiskCache, *start: object) -> None:
        self._cache, self._start = cache, start

    def get(self, *key: object) -> bytes | None:
        return self._cache.get(*self._start, *key)

    def put(self, *key: object, data: bytes) -> None:
        self._cache.put(*self._start, *key, data=data)
