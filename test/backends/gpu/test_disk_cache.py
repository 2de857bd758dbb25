import os
import subprocess
import sys
import time

import pytest

from test.support.full_disk import full_disk
from tfbridge.backends.gpu.disk_cache import DiskCache, cache_folder


def entries(folder):
    return sorted((folder / "entries").iterdir())


def test_an_entry_is_found_by_its_whole_key(tmp_path):
    DiskCache(tmp_path).put("binary", "version 1", 90, data=b"code")
    cache = DiskCache(tmp_path)
    assert cache.get("binary", "version 1", 90) == b"code"
    assert cache.get("binary", "version 2", 90) is cache.get("binary", "version 1", 80) is None


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_missed_and_can_be_replaced(tmp_path, damage):
    cache = DiskCache(tmp_path)
    cache.put("key", data=b"code")
    (path,) = entries(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", data=b"new")
    assert cache.get("key") == b"new"


def test_the_entries_used_longest_ago_go_first(tmp_path):
    cache = DiskCache(tmp_path, largest_size=2500)
    for key in "abc":
        cache.put(key, data=bytes(1000))
    for path in entries(tmp_path):
        os.utime(path, (0, 0))
    assert cache.get("a") and cache.get("c")
    cache.trim()
    assert [bool(cache.get(key)) for key in "abc"] == [True, False, True]


def test_only_its_owner_can_write_it(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put("key", data=b"code")
    assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "entries", *entries(tmp_path)])
    (tmp_path / "entries").chmod(0o777)
    assert cache.get("key") is None


def test_a_folder_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TFBRIDGE_CACHE_DIR", raising=False)
    cache = DiskCache(cache_folder())
    cache.put("key", data=b"code")
    assert cache.get("key") is None


WRITER = """
import pathlib, sys
from test.support.full_disk import full_disk
from tfbridge.backends.gpu.disk_cache import DiskCache
cache = DiskCache(pathlib.Path(sys.argv[1]))
cache.put("key", data=sys.argv[2].encode() * 2**20)
print(flush=True)
while True:
    cache.put("key", data=sys.argv[2].encode() * 2**20)
"""


def test_readers_see_whole_entries_while_writers_race_and_are_killed(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    writers = [subprocess.Popen([*command, letter], stdout=subprocess.PIPE) for letter in "ab"]
    cache, whole = DiskCache(tmp_path), (b"a" * 2**20, b"b" * 2**20)
    try:
        assert all(writer.stdout.readline() for writer in writers)
        for _ in range(30):
            assert cache.get("key") in whole
            time.sleep(0.003)
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert cache.get("key") in whole


def test_a_failed_write_leaves_nothing(tmp_path):
    with full_disk():
        DiskCache(tmp_path).put("key", data=bytes(1000))
    assert entries(tmp_path) == []


def test_what_a_killed_process_left_is_removed_in_time(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put("key", data=b"code")
    (entry,) = entries(tmp_path)
    old, recent = entry.with_name(".old.partial"), entry.with_name(".recent.partial")
    for path in (old, recent):
        path.touch()
    for path in (old, entry):
        os.utime(path, (0, 0))
    cache.trim()
    assert entries(tmp_path) == [recent, entry]
    assert entry.stat().st_mode & 0o777 == 0o600
