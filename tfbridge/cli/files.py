"""Checks where a result is to be written, before the work that makes it."""

import os
from pathlib import Path

from tfbridge.cli.command import CommandError
from tfbridge.cli.models.locating import Kind, locate, suffix_kind


def output_path(given: str, model: str) -> Path:
    path = Path(os.path.expanduser(given))
    if path.is_dir():
        raise CommandError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise CommandError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and path.samefile(locate(model).path):
        raise CommandError(f"{path} is the model itself. Name another file to write.")
    if path.exists() and suffix_kind(path) not in (None, Kind.BUNDLE):
        raise CommandError(f"{path} is another model, and would be lost. Name another file to write.")
    return path
