import errno
import os
import stat

import pytest

from test.support.full_disk import full_disk
from tfbridge.files import replacing, write_file


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_a_new_file_follows_the_umask(tmp_path):
    write_file(tmp_path / "file", b"new")
    assert mode(tmp_path / "file") == 0o644


@pytest.mark.parametrize("old_mode", [0o600, 0o666, 0o440])
def test_an_old_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, old_mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(old_mode)
    with replacing(path) as partial:
        assert mode(partial) == 0o600
        partial.write_bytes(b"new")
    assert (mode(path), path.read_bytes()) == (old_mode, b"new")


@pytest.mark.parametrize("exists", [True, False])
def test_links_are_followed(tmp_path, exists):
    (tmp_path / "far").mkdir()
    if exists:
        (tmp_path / "far/file").write_bytes(b"old")
    (tmp_path / "second").symlink_to("far/file")
    (tmp_path / "first").symlink_to("second")
    write_file(tmp_path / "first", b"new")
    assert (tmp_path / "first").is_symlink() and (tmp_path / "far/file").read_bytes() == b"new"


def test_a_failed_write_names_the_file_and_changes_nothing(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(OSError) as raised, full_disk():
        write_file(path, bytes(1000))
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(path))
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(tmp_path / "pipe", b"new")
        assert reader.read() == b"new"
    assert (tmp_path / "pipe").is_fifo()


def test_a_folder_and_a_circle_of_links_are_refused(tmp_path):
    (tmp_path / "circle").symlink_to("circle")
    for path in (tmp_path, tmp_path / "circle"):
        with pytest.raises(OSError, match=path.name):
            write_file(path, b"new")
    assert [each.is_symlink() for each in tmp_path.iterdir()] == [True]
