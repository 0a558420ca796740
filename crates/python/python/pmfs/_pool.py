"""A pool that this process has open, or a connection to a mounted one."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, AnyStr, Self, Unpack, overload

from . import _native
from ._entries import DirEntry
from ._files import OpenFiles, RawFile
from ._modes import AnyFile, Layers, Mode
from ._types import AnyPath, PoolOptions, Protection, Size

if TYPE_CHECKING:
    from ._signatures import OpenFile, OpenPool


class _Open:
    """`Pool.open` opens a pool, and `fs.open` a file in one."""

    @overload
    def __get__(self, pool: None, owner: type[Pool]) -> OpenPool: ...
    @overload
    def __get__(self, pool: Pool, owner: type[Pool]) -> OpenFile: ...
    def __get__(self, pool: Pool | None, owner: type[Pool]) -> Callable[..., Any]:
        return owner._open_pool if pool is None else pool._open_file


class Pool(_native.Pool):
    """A file system, with the functions of `os` as methods. Any number of threads may use it.

    Get one from `Pool.create`, `Pool.open` or `Pool.connect`.
    """

    open = _Open()

    def __init__(self, pool: _native.Pool) -> None:
        self._open_files = OpenFiles()
        self._mount: str | bytes | None = None

    @classmethod
    def create(
        cls,
        path: AnyPath,
        size: Size,
        *,
        label: str = "",
        protection: Protection = "checksums",
        exist_ok: bool = False,
        **options: Unpack[PoolOptions],
    ) -> Self:
        """Makes a pool in a new file, and opens it. With `exist_ok`, opens one that is there."""
        return cls(_native.create_pool(path, size, label, protection, exist_ok, options))

    @classmethod
    def _open_pool(cls, source: AnyPath, **options: Unpack[PoolOptions]) -> Self:
        """Opens a pool: a path, paths joined by commas, "UUID=…" or "LABEL=…"."""
        return cls(_native.open_pool(source, options))

    @classmethod
    def connect(cls, path: AnyPath) -> Self:
        """Reaches a mounted pool through shared memory, with the directory `path` as the root."""
        pool = cls(_native.connect(path))
        pool._mount = os.path.abspath(os.fspath(path))
        return pool

    def close(self) -> None:
        """Flushes and closes the pool's files, and the pool. BufferError while a map is open."""
        files = [] if self.closed else self._open_files.still_open()
        with contextlib.ExitStack() as closing:
            closing.callback(self._close_with, files)
            for file in reversed(files):
                closing.callback(file.flush)

    def _close_with(self, files: list[io.IOBase]) -> None:
        super().close()
        for file in files:
            # If it still has bytes to flush, that failure has been raised already.
            with contextlib.suppress(ValueError):
                file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        try:
            self.close()
        except BufferError:
            # A traceback keeps the block's arrays alive, and that must not hide its exception.
            if kind is None:
                raise

    def __reduce__(self) -> tuple[Callable[[AnyPath], Pool], tuple[AnyPath]]:
        if self._mount is None:
            raise TypeError(
                "cannot pickle a pool that only this process can have open; "
                "mount it, and pass on what Pool.connect returns"
            )
        return type(self).connect, (self._mount,)

    def _open_file(
        self,
        file: AnyPath,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Callable[[AnyPath, int], RawFile] | None = None,
    ) -> AnyFile:
        """Opens a file as the built-in `open` does. An `opener` returns what `open_raw` does."""
        if not closefd:
            raise ValueError("Cannot use closefd=False with file name")
        layers = Layers(Mode(mode), buffering, encoding, errors, newline)
        if opener is None:
            native = self._open(file, layers.mode.flags, 0o666)
        else:
            native = _take_over(opener(file, layers.mode.flags))
        if not layers.mode.writes and stat.S_ISDIR(native.stat().st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), native.name)
        return layers.over(native, self._open_files)

    def open_raw(self, path: AnyPath, flags: int, mode: int = 0o666) -> RawFile:
        """Opens a file with the flags and permissions of `os.open`."""
        return RawFile(self._open(path, flags, mode), Mode.of_flags(flags), self._open_files)

    def open_handle(self, handle: bytes, flags: int = os.O_RDONLY) -> RawFile:
        """Opens the file that `Pool.handle` has named. ESTALE if it is gone."""
        return RawFile(self._open_handle(handle, flags), Mode.of_flags(flags), self._open_files)

    def create_unnamed(self, directory: AnyPath = "/", mode: int = 0o666) -> RawFile:
        """Creates a file that vanishes when closed, or in a crash, unless `link` names it."""
        return self.open_raw(directory, os.O_RDWR | os.O_TMPFILE, mode)

    def open_dir(self, path: AnyPath) -> Self:
        """The same pool, with relative paths starting at `path`. Closing it closes only that."""
        directory = type(self)(self._open_dir(path))
        directory._open_files = OpenFiles(within=self._open_files)
        return directory

    @overload
    def listdir(self) -> list[str]: ...
    @overload
    def listdir(self, path: AnyStr | os.PathLike[AnyStr]) -> list[AnyStr]: ...
    def listdir(self, path: Any = ".") -> list[Any]:
        """The names in a directory, in no particular order."""
        return [name for name, _, _ in self._entries(path)]

    def scandir(self, path: AnyStr | os.PathLike[AnyStr]) -> Iterator[DirEntry[AnyStr]]:
        """The entries of a directory, with their types."""
        directory = os.fspath(path)
        return (
            DirEntry(name, posixpath.join(directory, name), inode, kind, self)
            for name, inode, kind in self._entries(directory)
        )


def _take_over(opened: object) -> _native.File:
    if not isinstance(opened, RawFile):
        raise TypeError("a pool's files have no descriptors; an opener must use Pool.open_raw")
    with opened:
        return opened._file.dup()
