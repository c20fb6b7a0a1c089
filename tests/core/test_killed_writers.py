"""The partial files of a killed process are removed or replaced, and those of a running process are kept."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import surefoot
from surefoot.core.file_io import remove_partial_files, write_atomically, write_files

# Each program pauses where it would first sync a file, with its partial path on disk.
PAUSE_AT_SYNC = """
import os, sys
from pathlib import Path
from surefoot.core.file_io import write_files, write_atomically
os.fsync = lambda _: (print(flush=True), sys.stdin.readline())
"""
WRITERS = {
    "file": "write_atomically(Path('first'), b'content')",
    "directory": "write_files(Path('first'), {'src/file': b'content'})",
}


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@contextlib.contextmanager
def start_paused_writer(writer_name, directory):
    command = [sys.executable, "-c", PAUSE_AT_SYNC + WRITERS[writer_name]]
    with subprocess.Popen(command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("writer_name", WRITERS)
@pytest.mark.parametrize("write_next", [lambda path: write_atomically(path, b""), lambda path: write_files(path, {})])
def test_the_next_write_removes_the_partial_path_of_a_killed_writer(tmp_path, writer_name, write_next):
    with start_paused_writer(writer_name, tmp_path):
        pass
    assert len(list(tmp_path.glob("first*.partial"))) == 1
    write_next(tmp_path / "second")
    assert list_names(tmp_path) == ["second"]


@pytest.mark.parametrize("writer_name", WRITERS)
def test_a_live_writer_keeps_its_partial_path(tmp_path, writer_name):
    with start_paused_writer(writer_name, tmp_path) as process:
        write_atomically(tmp_path / "second", b"")
        remove_partial_files(tmp_path, "**/*")
        process.communicate(timeout=60)
    assert process.returncode == 0 and list_names(tmp_path) == ["first", "second"]
    assert [path.read_bytes() for path in tmp_path.rglob("fi*") if path.is_file()] == [b"content"]


def test_concurrent_writers_in_one_directory_all_succeed(tmp_path, monkeypatch):
    def write_repeatedly(name):
        for index in range(300):
            write_atomically(tmp_path / name, b"%d" % index)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_repeatedly, "abcd"))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys("abcd", b"299")


def test_a_users_own_partial_files_are_kept(tmp_path):
    (tmp_path / "robot.20270108.partial").mkdir()
    (tmp_path / "page.html.20270108.partial").touch()
    write_files(tmp_path / "robot", {"file": b""})
    write_atomically(tmp_path / "page.html", b"")
    assert list_names(tmp_path) == ["page.html", "page.html.20270108.partial", "robot", "robot.20270108.partial"]


def test_an_export_removes_the_partial_directory_of_a_killed_writer(tiny_run, tmp_path):
    with start_paused_writer("directory", tmp_path):
        pass
    surefoot.export_to(tiny_run, tmp_path / "robot")
    assert list_names(tmp_path) == ["robot"]


CORRUPT_CACHE_PROGRAM = """
import sys, warnings
from pathlib import Path
import jax
from surefoot.core.jax_config import configure_jax

configure_jax()
warnings.simplefilter("error")
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))

def is_cache_hit():
    jax.clear_caches()
    events.clear()
    assert float(jax.jit(lambda x: 3 * x + 1)(2.0)) == 7
    return "cache_hits" in events

def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]

assert not is_cache_hit() and is_cache_hit()
[entry] = Path(sys.argv[1]).rglob("*lambda*-cache")
original = entry.read_bytes()
corrupt_contents = [b"", original[: len(original) // 2], original[:-1], bytes(len(original))]
corrupt_contents += [flip_bit(original, len(original) * eighths // 8) for eighths in range(1, 8)]
for content in corrupt_contents:
    entry.write_bytes(content)
    assert not is_cache_hit() and is_cache_hit()
"""


@pytest.mark.parametrize("is_user_directory", [False, True])
def test_corrupt_compilation_cache_entry_is_replaced_without_a_warning(tmp_path, is_user_directory):
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "custom") if is_user_directory else ""
    command = [sys.executable, "-c", CORRUPT_CACHE_PROGRAM, tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
