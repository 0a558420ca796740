import errno
import os
import stat
from pathlib import PurePosixPath

import pytest

from helpers import raises_errno


def test_a_path_may_be_str_bytes_or_path_like(fs):
    fs.write_bytes(PurePosixPath("/é"), b"x")
    assert fs.read_bytes("/é") == fs.read_bytes("/é".encode()) == b"x"
    with pytest.raises(TypeError, match="PathLike"):
        fs.read_bytes(3)
    with pytest.raises(ValueError, match="null byte"):
        fs.read_bytes("/a\0b")


def test_a_name_that_is_not_utf8_survives_as_str(fs):
    fs.write_bytes(b"/caf\xe9", b"x")
    assert fs.listdir(b"/") == [b"caf\xe9"]
    assert fs.listdir("/") == ["caf\udce9"]
    assert fs.read_bytes("/caf\udce9") == b"x"


@pytest.mark.parametrize(
    ("call", "path", "error"),
    [
        ("read_bytes", "/missing", FileNotFoundError),
        ("stat", b"/missing", FileNotFoundError),
        ("mkdir", "/dir", FileExistsError),
        ("makedirs", "/dir", FileExistsError),
        ("read_bytes", "/dir", IsADirectoryError),
        ("open", "/dir", IsADirectoryError),
        ("listdir", "/dir/file", NotADirectoryError),
        ("rmdir", "/dir", OSError),
    ],
)
def test_an_error_has_its_usual_class_and_the_name(fs, call, path, error):
    fs.mkdir("/dir")
    fs.write_bytes("/dir/file", b"")
    with pytest.raises(error) as raised:
        getattr(fs, call)(path)
    assert raised.type is error
    assert raised.value.filename == path
    assert raised.value.strerror == os.strerror(raised.value.errno)


def test_an_error_of_two_paths_names_both(fs):
    with pytest.raises(FileNotFoundError, match="'/a' -> '/b'"):
        fs.rename("/a", "/b")


def test_names_can_be_made_moved_and_removed(fs):
    fs.makedirs("x/y/z")
    fs.makedirs("/x/y", exist_ok=True)
    fs.write_text("/x/a", "a")
    assert fs.copy("/x/a", "/x/b") == 1
    fs.truncate("/x/b", 2)
    fs.exchange("/x/a", "/x/b")
    assert fs.read_text("/x/a") == "a\0"
    with pytest.raises(FileExistsError):
        fs.rename("/x/a", "/x/b", replace=False)
    fs.link("/x/b", "/c")
    assert fs.stat("/c").st_nlink == 2
    assert not fs.exists("/c/below")
    fs.rmtree("/x")
    assert fs.listdir() == ["c"]


def test_scandir_knows_types_and_follows_links_on_request(fs):
    fs.mkdir("/dir", 0o700)
    fs.symlink("dir", "/link")
    fs.symlink("nowhere", "/dangling")
    fs.mknod("/fifo", stat.S_IFIFO | 0o600)
    entries = {entry.name: entry for entry in fs.scandir("/")}
    assert {name for name, entry in entries.items() if entry.is_dir()} == {"dir", "link"}
    assert not any(entry.is_file() for entry in entries.values())
    assert not entries["link"].is_dir(follow_symlinks=False)
    assert entries["dir"].inode() == fs.stat(entries["link"]).st_ino
    assert entries["dir"].stat().st_mode == stat.S_IFDIR | 0o700
    assert (fs.readlink(b"/link"), fs.realpath("/link")) == (b"dir", "/dir")


def test_attributes_can_be_set_by_path_by_link_and_by_file(fs):
    with fs.open("/a", "wb") as file:
        fs.chmod(file, 0o640)
    fs.symlink("a", "/link")
    fs.utime("/link", ns=(-1_500_000_000, 1_700_000_000_123_456_789))
    fs.utime("/link", (1, 2.5), follow_symlinks=False)
    fs.chown("/a", -1, os.getgid())
    found = fs.stat("/a")
    assert stat.S_IMODE(found.st_mode) == 0o640
    assert (found.st_atime, found.st_mtime_ns) == (-1.5, 1_700_000_000_123_456_789)
    assert fs.stat("/link", follow_symlinks=False).st_mtime == 2.5
    with pytest.raises(OverflowError):
        fs.utime("/a", (0, float("nan")))


def test_extended_attributes(fs):
    fs.write_bytes("/a", b"")
    fs.setxattr("/a", "user.colour", b"red")
    with pytest.raises(FileExistsError):
        fs.setxattr("/a", "user.colour", b"blue", os.XATTR_CREATE)
    assert (fs.listxattr("/a"), fs.getxattr("/a", "user.colour")) == (["user.colour"], b"red")
    fs.removexattr("/a", "user.colour")
    with raises_errno(errno.ENODATA):
        fs.getxattr("/a", "user.colour")


def test_an_open_directory_follows_renames_and_closes_alone(fs):
    fs.mkdir("/inbox")
    with fs.open_dir("/inbox") as inbox:
        fs.rename("/inbox", "/archive")
        inbox.write_text("letter", "hello")
    assert fs.read_text("/archive/letter") == "hello"


def test_a_handle_outlasts_a_rename_but_not_the_file(opened):
    opened.write_bytes("/a", b"x")
    handle = opened.handle("/a")
    opened.rename_whiteout("/a", "/b")
    assert stat.S_ISCHR(opened.stat("/a").st_mode)
    with opened.open_handle(handle) as file:
        assert file.read() == b"x"
    opened.remove("/b")
    with raises_errno(errno.ESTALE):
        opened.open_handle(handle)
