import errno
import os
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import pmfs
from helpers import passes_in_forked_child, raises_errno


def test_what_was_written_is_there_when_the_pool_is_opened_again(pool_path):
    with pmfs.Pool.create(pool_path, "64M", label="orders", protection="parity") as fs:
        fs.write_text("/a", "päron")
    with pmfs.Pool.open(pool_path, read_only=True) as fs:
        assert fs.read_text("/a") == "päron"
        info = fs.info()
        assert (info.label, info.protection, info.recovered) == ("orders", "parity", False)
        assert info.devices[0].size == 64 << 20
        with raises_errno(errno.EROFS):
            fs.write_bytes("/b", b"")


def test_create_never_overwrites(pool_path):
    with pmfs.Pool.create(pool_path, 64 << 20, exist_ok=True) as fs:
        fs.mkdir("/kept")
    with pytest.raises(FileExistsError) as raised:
        pmfs.Pool.create(pool_path, "64M")
    assert raised.value.filename == str(pool_path)
    with pmfs.Pool.create(pool_path, "64M", exist_ok=True) as fs:
        assert fs.listdir() == ["kept"]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"size": "big"}, ValueError, "is not a size"),
        ({"size": -1}, ValueError, "negative"),
        ({"size": 1.5}, TypeError, "float"),
        ({"size": "1K"}, OSError, "small"),
        ({"size": "64M", "protection": "raid"}, ValueError, "protection must be"),
        ({"size": "64M", "read_onyl": True}, TypeError, "read_onyl"),
        ({"size": "64M", "wait": -1}, ValueError, "negative"),
        ({"size": "64M", "emulate": "fast"}, ValueError, "fast"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_file(pool_path, arguments, error, words):
    with pytest.raises(error, match=words):
        pmfs.Pool.create(pool_path, **arguments)
    assert not pool_path.exists()


def test_failures_to_open_tell_their_cause(opened, pool_path):
    with pytest.raises(FileNotFoundError):
        pmfs.Pool.open(pool_path.with_name("missing"))
    with raises_errno(errno.EBUSY):
        pmfs.Pool.open(pool_path)
    with pytest.raises(OSError, match="not on a pmfs mount"):
        pmfs.Pool.connect(pool_path.parent)


def test_options_take_effect(pool_path):
    options = {"owner": (12, 34), "umask": 0o077, "write_buffer": "8M", "emulate": "optane"}
    with pmfs.Pool.create(pool_path, "64M", **options) as fs:
        with fs.open("/a", "wb", buffering=0) as file:
            file.write(bytes(4096))
            assert fs.info().counters.buffered_bytes > 0
            file.sync()
        found = fs.stat("/a")
        assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (12, 34, 0o600)
        assert fs.info().counters.emulated_bytes_written > 0


def test_a_pool_can_be_mirrored_and_grown(pool_path):
    members = [pool_path, pool_path.with_name("second")]
    source = ",".join(map(str, members))
    pmfs.format(*members, size="64M", protection="mirror")
    pmfs.grow(source, size="128M")
    with pmfs.Pool.open(source) as fs:
        assert [device.size for device in fs.info().devices] == [128 << 20] * 2


def test_closing_flushes_and_closes_the_files(pool_path):
    with pmfs.Pool.create(pool_path, "64M") as fs:
        file = fs.open_dir("/").open("a", "w")
        file.write("buffered")
    assert file.closed
    with pmfs.Pool.open(pool_path) as fs:
        assert fs.read_text("/a") == "buffered"


def test_a_closed_pool_refuses_every_call(fs):
    directory = fs.open_dir("/")
    fs.close()
    fs.close()
    assert fs.closed
    assert directory.closed
    for call in (fs.info, fs.listdir, directory.listdir, fs.transaction().__enter__):
        with pytest.raises(ValueError, match="closed pool"):
            call()


def test_a_pool_that_is_never_closed_closes_at_exit(pool_path):
    program = f"""if True:
        import pmfs
        fs = pmfs.Pool.create({str(pool_path)!r}, "64M")
        file = fs.open("/a", "w+")
        file.write("buffered")
        view = memoryview(file.map())
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    with pmfs.Pool.open(pool_path) as fs:
        assert fs.read_text("/a") == "buffered"
        assert not fs.info().recovered


def test_a_forked_child_is_told_why_it_cannot_use_an_opened_pool(opened):
    def child():
        with pytest.raises(OSError, match=r"forked child.*Pool\.connect"):
            opened.write_bytes("/a", b"")
        opened.close()

    assert passes_in_forked_child(child)
    assert opened.listdir() == []


def test_a_forked_child_has_the_connection(connected, mounted_directory):
    assert passes_in_forked_child(lambda: connected.write_bytes("/a", b"child"))
    assert (mounted_directory / "a").read_bytes() == b"child"


def test_only_a_connection_pickles(opened, connected):
    connected.write_bytes("/a", b"shared")
    with pickle.loads(pickle.dumps(connected)) as copy:
        assert copy.read_bytes("/a") == b"shared"
    with pytest.raises(TypeError, match=r"Pool\.connect"):
        pickle.dumps(opened)


def test_a_snapshot_keeps_the_past_and_can_be_rolled_back_to(pool_path):
    with pmfs.Pool.create(pool_path, "64M") as fs:
        fs.write_text("/a", "monday")
        fs.create_snapshot("monday")
        fs.write_text("/a", "tuesday")
        (snapshot,) = fs.snapshots()
        assert abs(datetime.now(UTC) - snapshot.created) < timedelta(minutes=1)
        assert fs.read_text(f"{snapshot.path}/a") == "monday"
        with pytest.raises(FileExistsError):
            fs.create_snapshot("monday")
    pmfs.rollback(pool_path, "monday")
    with pmfs.Pool.open(pool_path) as fs:
        assert fs.read_text("/a") == "monday"
        fs.delete_snapshot("monday")
        assert fs.snapshots() == []


def test_a_connection_takes_snapshots(mount, mounted_directory):
    name = mounted_directory.name
    (mounted_directory / "a").write_text("before")
    with pmfs.Pool.connect(mount) as fs:
        fs.create_snapshot(name)
        fs.remove(f"/{name}/a")
        assert fs.read_text(f"/.snapshots/{name}/{name}/a") == "before"
        fs.delete_snapshot(name)


def test_space_and_usage_follow_writes(fs):
    available = fs.space().available_bytes
    fs.write_bytes("/a", os.urandom(4 << 20))
    assert fs.space().available_bytes < available
    assert fs.usage().data >= 4 << 20


def test_a_full_pool_is_enospc(opened):
    with raises_errno(errno.ENOSPC):
        opened.write_bytes("/a", b"x" * (129 << 20))
    assert not opened.exists("/a")


def test_a_scrub_reports_progress_and_can_be_cancelled(opened):
    opened.write_bytes("/a", os.urandom(8 << 20))
    seen = []
    report = opened.scrub(progress=lambda done, total: seen.append(done))
    assert report.bytes >= 8 << 20
    assert report.damaged == {}
    assert seen
    with pytest.raises(ZeroDivisionError):
        opened.scrub(progress=lambda done, total: 1 / 0)


def test_a_scrub_names_what_is_damaged(pool_path):
    page = os.urandom(4096)
    with pmfs.Pool.create(pool_path, "64M") as fs:
        fs.write_bytes("/a", page)
    with pool_path.open("r+b") as device:
        device.seek(device.read().index(page))
        device.write(b"rot" * 100)
    with pmfs.Pool.open(pool_path) as fs:
        assert fs.scrub().damaged == {"/a": [(0, 4096)]}
        with raises_errno(errno.EIO):
            fs.read_bytes("/a")


def test_defragmenting_keeps_the_contents(opened):
    contents = os.urandom(4 << 20)
    opened.write_bytes("/a", contents)
    assert opened.defrag().whole_bytes > 0
    assert opened.defrag("/a").free_bytes > 0
    assert opened.read_bytes("/a") == contents


def test_a_connection_leaves_scrubbing_to_the_mount(connected):
    with pytest.raises(OSError, match="this is a connection"):
        connected.scrub()
