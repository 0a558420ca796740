import errno
import itertools
import multiprocessing
import os
import pickle

import numpy
import pyarrow
import pytest

import pmfs
from helpers import passes_in_forked_child, raises_errno

COUNT = 1 << 18
TOTAL = COUNT * (COUNT - 1) // 2


def publish(fs, path):
    """The manual's recipe."""
    with fs.create_unnamed() as file:
        file.allocate(0, COUNT * 8)
        with file.map(writable=True) as view:
            numpy.frombuffer(view, "i8")[:] = numpy.arange(COUNT)
        assert not fs.exists(path)
        fs.link(file, path)


def map_of(fs, path, writable=False):
    with fs.open(path, "r+b") as file:
        return file.map(writable=writable)


def test_a_read_only_map_keeps_its_bytes_whatever_happens_to_the_file(fs):
    fs.write_bytes("/a", b"0123456789")
    with fs.open("/a", "rb") as file, file.map(2, 4) as view:
        fs.write_bytes("/a", b"changed")
        fs.remove("/a")
        assert (len(view), view[0], view[1:], bytes(view)) == (4, ord("2"), b"345", b"2345")
        assert not numpy.frombuffer(view, "u1").flags.writeable
        with pytest.raises(TypeError, match="read-only"):
            view[0] = 1
        with pytest.raises(PermissionError, match="read-only"):
            view.persist()


def test_a_writable_map_is_the_file_and_is_exclusive(fs):
    fs.write_bytes("/a", bytes(8))
    with map_of(fs, "/a", writable=True) as view:
        view[:2] = b"ab"
        view.persist(0, 2)
        view.write_persist(b"cd", 2)
        view.write_persist(memoryview(view)[:4], 3)
        with raises_errno(errno.EINVAL):
            view.persist(4, 5)
        with raises_errno(errno.EBUSY):
            fs.read_bytes("/a")
    assert fs.read_bytes("/a") == b"abcabcd\0"


def test_a_range_that_cannot_be_mapped_is_explained(fs):
    with fs.open("/a", "w+b") as file:
        with pytest.raises(OSError, match="cannot map 0 bytes"):
            file.map()
        file.write(b"abc")
        with pytest.raises(OSError, match="cannot map 3 bytes at 1 of a file of 3"):
            file.map(1, 3)
    with fs.open("/a", "rb") as file, pytest.raises(PermissionError):
        file.map(writable=True)


@pytest.mark.parametrize(
    "make_view",
    [
        memoryview,
        pickle.PickleBuffer,
        pyarrow.py_buffer,
        lambda view: numpy.frombuffer(view, "u1")[1:],
        lambda view: numpy.asarray(view),
        lambda view: numpy.ndarray(4, "u1", buffer=memoryview(view)),
    ],
)
def test_nothing_closes_under_a_view(fs, make_view):
    fs.write_bytes("/a", b"abcd")
    view = map_of(fs, "/a")
    derived = make_view(view)
    for closable in (view, fs):
        with pytest.raises(BufferError):
            closable.close()
    assert bytes(derived).endswith(b"bcd")
    del derived
    view.close()
    with pytest.raises(ValueError, match="closed"):
        memoryview(view)
    fs.close()


def test_an_array_that_could_dangle_is_refused(opened):
    opened.write_bytes("/a", b"abcd")
    with map_of(opened, "/a") as view:
        with pytest.raises((BufferError, TypeError)):
            numpy.ndarray(4, "u1", buffer=view)
        assert pyarrow.py_buffer(view) == b"abcd"


def test_an_array_keeps_its_map_and_pool_alive(pool_path):
    fs = pmfs.Pool.create(pool_path, "64M")
    publish(fs, "/a")
    array = numpy.frombuffer(map_of(fs, "/a"), "i8")
    del fs
    assert array.sum() == TOTAL
    del array
    pmfs.Pool.open(pool_path).close()


def test_a_live_array_does_not_hide_the_exception_of_a_block(pool_path):
    def fail():
        with pmfs.Pool.create(pool_path, "64M") as fs:
            publish(fs, "/a")
            with map_of(fs, "/a") as view:
                array = numpy.frombuffer(view, "i8")
                array[COUNT]

    with pytest.raises(IndexError):
        fail()


def test_a_forked_child_reads_an_inherited_array(fs):
    def child():
        assert arrays[0].sum() == TOTAL
        arrays.clear()
        view.close()
        fs.close()

    publish(fs, "/a")
    with map_of(fs, "/a") as view:
        arrays = [numpy.frombuffer(view, "i8")]
        assert passes_in_forked_child(child)
        assert arrays.pop().sum() == TOTAL


def test_a_child_survives_its_parent_closing_the_map(fs):
    def child():
        has_closed.wait()
        assert array.sum() == TOTAL

    publish(fs, "/a")
    context = multiprocessing.get_context("fork")
    has_closed = context.Event()
    array = numpy.frombuffer(map_of(fs, "/a"), "i8")
    worker = context.Process(target=child, daemon=True)
    worker.start()
    array = None
    fs.remove("/a")
    fs.close()
    has_closed.set()
    worker.join()
    assert worker.exitcode == 0


def test_a_childs_stores_never_reach_an_opened_pool(opened):
    def child():
        array = numpy.frombuffer(view, "i8")
        assert array.sum() == TOTAL
        array[:] = 0
        with pytest.raises(OSError, match="forked child"):
            view.persist()
        del array
        view.close()

    publish(opened, "/a")
    with map_of(opened, "/a", writable=True) as view:
        assert passes_in_forked_child(child)
    assert numpy.frombuffer(opened.read_bytes("/a"), "i8").sum() == TOTAL


def test_a_child_fills_a_connections_map_in_place(connected):
    def child():
        numpy.frombuffer(view, "i8")[:] = 1
        view.persist()

    publish(connected, "/a")
    with map_of(connected, "/a", writable=True) as view:
        assert passes_in_forked_child(child)
    assert numpy.frombuffer(connected.read_bytes("/a"), "i8").sum() == COUNT


def backing_of(address):
    """The file, and the offset in it, that this process has mapped at `address`."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, permissions, offset, _, _, *path = line.split()
            start, end = (int(bound, 16) for bound in span.split("-"))
            if start <= address < end and permissions.endswith("s"):
                return path[0], int(offset, 16) + address - start
    return None


def sum_and_locate(fs):
    with fs.open("/a", "rb") as file:
        array = numpy.frombuffer(file.map(), "i8")
    return array.sum(), backing_of(array.ctypes.data)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_map_the_same_bytes(connected, start_method):
    publish(connected, "/a")
    with multiprocessing.get_context(start_method).Pool(2) as workers:
        found = workers.map(sum_and_locate, [connected] * 4)
    total, backing = sum_and_locate(connected)
    assert total == TOTAL
    assert os.path.samefile(backing[0], connected.info().devices[0].path)
    assert found == [(total, backing)] * 4


def test_an_inherited_array_keeps_its_bytes_after_the_parent_has_reused_the_space(fs):
    fs.write_bytes("/array", bytes([7]) * (1 << 20))
    with fs.open("/array", "rb") as file:
        array = numpy.frombuffer(file.map(), "u1")
    context = multiprocessing.get_context("fork")
    is_reused = context.Event()

    def child(inherited):
        is_reused.wait()
        assert (inherited == 7).all()

    worker = context.Process(target=child, args=(array,), daemon=True)
    worker.start()
    del array
    fs.remove("/array")
    with fs.open("/filler", "wb", 0) as filler, raises_errno(errno.ENOSPC):
        filler.writelines(itertools.repeat(bytes([9]) * (1 << 16)))
    is_reused.set()
    worker.join()
    assert worker.exitcode == 0
