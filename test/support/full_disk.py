"""Makes writes fail as they do on a full disk."""

import contextlib
import resource


@contextlib.contextmanager
def full_disk(room=64):
    """No file of this process grows beyond `room` bytes. Python ignores the signal that comes with that."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
