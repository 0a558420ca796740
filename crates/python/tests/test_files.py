import array
import errno
import gzip
import io
import os
import pickle
import threading
import zipfile

import numpy
import pytest

import pmfs
from helpers import in_thread, raises_errno

MODES = [purpose + kind + plus for purpose in "rwax" for kind in ("", "b") for plus in ("", "+")]


def attempt(call, *arguments, **named):
    try:
        return call(*arguments, **named)
    except (OSError, ValueError, TypeError, LookupError) as error:
        return type(error)


def exercise(open_file, path, mode, buffering):
    """Everything that can be seen of a fixed series of calls."""
    file = attempt(open_file, path, mode, buffering)
    if isinstance(file, type):
        return file
    data = b"new\nlines\n" if "b" in mode else "new\nlines\n"
    calls = [
        ("tell",), ("readable",), ("writable",), ("seekable",), ("isatty",), ("read", 2),
        ("seek", 0), ("readline",), ("seek", 0, os.SEEK_END), ("write", data), ("tell",),
        ("seek", 1), ("write", data), ("flush",), ("seek", -1), ("seek", 0), ("read",),
        ("truncate", 5), ("seek", 0), ("readlines",), ("close",), ("close",),
        ("read",), ("write", data), ("tell",),
    ]  # fmt: skip
    seen = [file.mode, file.name == path]
    return seen + [attempt(getattr(file, name), *arguments) for name, *arguments in calls]


@pytest.mark.parametrize("exists", [True, False])
def test_every_mode_behaves_as_with_the_built_in_open(fs, tmp_path, exists):
    for mode in MODES:
        for buffering in (-1, 0, 4) if "b" in mode else (-1, 1, 4):
            name = f"{mode}{buffering}"
            host = tmp_path / name
            if exists:
                host.write_bytes(b"old\ntext\n")
                fs.write_bytes(name, b"old\ntext\n")
            expected = exercise(open, str(host), mode, buffering)
            assert exercise(fs.open, name, mode, buffering) == expected, name
            assert attempt(fs.read_bytes, name) == attempt(host.read_bytes), name


@pytest.mark.parametrize(
    "arguments",
    [
        {"mode": ""},
        {"mode": "rw"},
        {"mode": "wbt"},
        {"mode": "ww"},
        {"mode": "wq"},
        {"mode": 1},
        {"mode": "w", "buffering": 0},
        {"mode": "w", "buffering": "1"},
        {"mode": "wb", "encoding": "utf-8"},
        {"mode": "wb", "newline": ""},
        {"mode": "w", "newline": "x"},
        {"mode": "w", "encoding": "klingon"},
        {"mode": "w", "closefd": False},
    ],
)
def test_bad_arguments_fail_as_built_in_and_empty_no_file(opened, tmp_path, arguments):
    opened.write_text("/a", "kept")
    with pytest.raises(attempt(open, tmp_path / "a", **arguments)):
        opened.open("/a", **arguments)
    assert opened.read_text("/a") == "kept"


def test_files_are_the_classes_of_io(fs):
    with fs.open("/a", "w") as text:
        assert isinstance(text, io.TextIOWrapper)
        assert isinstance(text.buffer, io.BufferedWriter)
        assert isinstance(text.buffer.raw, io.RawIOBase)
        with pytest.raises(io.UnsupportedOperation):
            text.fileno()
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(text)


def test_text_arguments_take_effect(fs):
    with fs.open("/a", "w", 1, encoding="ascii", errors="replace", newline="\r\n") as file:
        file.write("é\n")
        assert fs.read_bytes("/a") == b"?\r\n"


def test_an_opener_chooses_flags_and_permissions(fs):
    def private(path, flags):
        return fs.open_raw(path, flags | os.O_NOFOLLOW, 0o600)

    with fs.open("/a", "w", opener=private) as file:
        file.write("secret")
    assert fs.stat("/a").st_mode & 0o777 == 0o600
    fs.symlink("a", "/link")
    with raises_errno(errno.ELOOP):
        fs.open("/link", opener=private)
    with pytest.raises(TypeError, match="open_raw"):
        fs.open("/a", opener=lambda path, flags: 0)


def test_a_file_that_is_dropped_is_flushed(fs):
    fs.open("/a", "w").write("dropped")
    assert fs.read_text("/a") == "dropped"


def test_other_libraries_take_the_files(fs):
    with fs.open("/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", "zipped")
    with fs.open("/a.zip", "rb") as file, zipfile.ZipFile(file) as archive:
        assert archive.read("inner") == b"zipped"
    with fs.open("/a.gz", "wb") as file, gzip.open(file, "wb") as packed:
        packed.write(b"packed")
    assert gzip.decompress(fs.read_bytes("/a.gz")) == b"packed"
    for buffering in (-1, 0):
        with fs.open("/a.npy", "w+b", buffering) as file:
            numpy.save(file, numpy.arange(5))
            file.seek(0)
            assert numpy.load(file).sum() == 10


@pytest.mark.parametrize("buffering", [-1, 0])
def test_positioned_calls_agree_with_the_stream_and_leave_it_alone(fs, buffering):
    with fs.open("/a", "w+b", buffering) as file:
        file.write(b"abcdef")
        file.seek(0)
        assert file.read(1) == b"a"
        assert file.pwrite(b"XY", 1) == 2
        assert file.read(3) == b"XYd"
        assert file.pread(100, 4) == b"ef"
        room = bytearray(4)
        assert (file.preadinto(room, 3), room) == (3, b"def\0")
        assert file.tell() == 4
        with pytest.raises(ValueError, match="negative"):
            file.pwrite(b"x", -1)
        with pytest.raises(BufferError):
            file.preadinto(b"immutable", 0)
    with pytest.raises(ValueError, match="closed file"):
        file.pwrite(b"x", 0)


def test_any_contiguous_buffer_can_be_written(fs):
    grid = numpy.arange(6, dtype="<f8").reshape(2, 3)
    for data in (bytearray(), memoryview(b"abc")[1:], array.array("i", [1, 2]), grid):
        fs.write_bytes("/a", data)
        assert fs.read_bytes("/a") == bytes(data)
    with pytest.raises(ValueError, match="contiguous"):
        fs.write_bytes("/a", grid.T)
    with pytest.raises(TypeError, match="bytes-like"):
        fs.write_bytes("/a", "text")


def test_large_contents_come_back_whole(fs):
    contents = os.urandom(5 << 20)
    fs.write_bytes("/a", contents)
    assert fs.read_bytes("/a") == contents
    with fs.open("/a", "rb", buffering=0) as file:
        assert file.read(3 << 20) + file.read(3 << 20) == contents


def test_ranges_can_be_reserved_punched_found_and_shared(fs):
    with fs.open("/a", "w+b", buffering=0) as file, fs.open("/b", "w+b") as copy:
        file.write(b"x" * 12288)
        file.punch_hole(4096, 4096)
        assert (file.seek(0, os.SEEK_HOLE), file.seek(4096, os.SEEK_DATA)) == (4096, 8192)
        file.zero_range(0, 2)
        file.allocate(0, 1 << 20, keep_size=True)
        assert (file.stat().st_size, file.stat().st_blocks) == (12288, 2048)
        assert file.copy_range(0, copy, 0, 1 << 20) == 12288
        assert copy.read(3) == b"\0\0x"


def test_a_lock_excludes_other_files_and_waits_without_the_gil(fs):
    with fs.open("/a", "wb") as first, fs.open("/a", "rb") as second:
        first.lock()
        with pytest.raises(BlockingIOError):
            second.lock(shared=True, blocking=False)
        waiter = in_thread(second.lock)
        with pytest.raises(TimeoutError):
            waiter.result(0.1)
        first.unlock()
        waiter.result(10)


@pytest.fixture
def changing_buffer():
    def scribble():
        # numpy stores without the GIL, and so at the same time as the writes.
        array = numpy.frombuffer(buffer, "u1")
        while not done.is_set():
            array += 1

    buffer = bytearray((256 << 10) + 100)
    done = threading.Event()
    scribbler = in_thread(scribble)
    yield buffer
    done.set()
    scribbler.result()


def write_in_every_way(fs, buffer):
    with fs.open("/a", "w+b", buffering=0) as file:
        file.pwrite(buffer, 7)
        file.pwrite(memoryview(buffer)[:100], 1 << 20)
    fs.write_bytes("/b", buffer)
    with fs.transaction() as tx:
        tx.write_bytes("/c", buffer)


@pytest.mark.parametrize("protection", ["checksums", "parity", "mirror"])
def test_a_buffer_that_changes_under_a_write_leaves_every_page_sound(
    pool_path, protection, changing_buffer
):
    with pmfs.Pool.create(pool_path, "64M", protection=protection) as fs:
        for _ in range(100):
            write_in_every_way(fs, changing_buffer)
            report = fs.scrub()
            assert (report.damaged, report.repaired) == ({}, 0)


def test_so_does_one_that_is_written_through_a_connection(connected, changing_buffer):
    for _ in range(50):
        write_in_every_way(connected, changing_buffer)
        assert all(connected.read_bytes(name) for name in "abc")
