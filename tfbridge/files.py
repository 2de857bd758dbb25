"""Writes a file whole or not at all. Every file that tfbridge keeps goes through here."""

import contextlib
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_file(path: str | os.PathLike[str], data: bytes, new_mode: int = 0o666) -> None:
    with replacing(path, new_mode) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], new_mode: int = 0o666) -> Iterator[Path]:
    """Give a file to fill, which takes the place of `path` unless the block raises.

    A link is followed. An old file passes on its mode, and its owner where that is allowed; a new one
    gets `new_mode` less the umask. A pipe or a device stays what it is, and is sent the contents.

    Raises:
      OSError: The write failed. It names `path`, and nothing is left of the new file.
    """
    try:
        old = _status(path)
        is_file = old is None or stat.S_ISREG(old.st_mode)
        with _renaming(Path(os.path.realpath(path)), old, new_mode) if is_file else _sending(path) as partial:
            yield partial
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _status(path: str | os.PathLike[str]) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _renaming(target: Path, old: os.stat_result | None, new_mode: int) -> Iterator[Path]:
    partial = target.parent / f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
    try:
        # What replaces a private file must not be readable in the meantime.
        partial.touch(0o600 if old else new_mode, exist_ok=False)
        mode = stat.S_IMODE((old or partial.stat()).st_mode)
        yield partial
        if old:
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.chown(partial, owner, group)
        # Some file systems have no modes, and refuse to set one.
        if stat.S_IMODE(partial.stat().st_mode) != mode:
            partial.chmod(mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _sending(path: str | os.PathLike[str]) -> Iterator[Path]:
    with open(path, "wb") as sink, tempfile.TemporaryDirectory() as folder:
        partial = Path(folder, PARTIAL_SUFFIX)
        partial.touch()
        yield partial
        with partial.open("rb") as source:
            shutil.copyfileobj(source, sink)
