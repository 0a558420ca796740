"""Open files: the three layers of `io`, each with the calls that only a pool's file has."""

from __future__ import annotations

import io
import os
import weakref
from typing import TYPE_CHECKING, NoReturn

from . import _native

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    from ._modes import Mode


class File:
    """What every file of a pool has, beside its `io` methods. Each call flushes it first."""

    if TYPE_CHECKING:

        def flush(self) -> None: ...

    @property
    def _raw(self) -> RawFile:
        binary = getattr(self, "buffer", self)
        raw = getattr(binary, "raw", binary)
        if not isinstance(raw, RawFile):
            raise ValueError("the file has been detached from the layer below it")
        return raw

    @property
    def _file(self) -> _native.File:
        return self._raw._native

    def _flushed(self) -> _native.File:
        self.flush()
        return self._file

    def pread(self, size: int, offset: int) -> bytes:
        """Reads up to `size` bytes at `offset`, and leaves the position alone."""
        return self._flushed().pread(size, offset)

    def preadinto(self, buffer: WriteableBuffer, offset: int) -> int:
        """Fills `buffer` from `offset` on. The count is short only at the end of the file."""
        return self._flushed().preadinto(buffer, offset)

    def pwrite(self, data: ReadableBuffer, offset: int) -> int:
        """Writes all of `data` at `offset`, atomically and durably."""
        return self._flushed().pwrite(data, offset)

    def map(
        self, offset: int = 0, length: int | None = None, *, writable: bool = False
    ) -> _native.Map:
        """Maps a range, by default up to the end of the file. The map may outlive the file.

        A read-only map keeps its bytes whatever writers do. A writable one is exclusive: until it
        is closed, other use of the range gives EBUSY.
        """
        return self._flushed().map(offset, length, writable)

    def sync(self) -> None:
        """Makes all that was written durable, even in a pool with a write buffer."""
        self._flushed().sync()

    def stat(self) -> os.stat_result:
        """Describes the file."""
        return self._flushed().stat()

    def allocate(self, offset: int, length: int, *, keep_size: bool = False) -> None:
        """Reserves space for a range, which can then be written even if the pool is full."""
        self._flushed().allocate(offset, length, keep_size)

    def zero_range(self, offset: int, length: int, *, keep_size: bool = False) -> None:
        """Zeroes a range, and reserves its space."""
        self._flushed().zero(offset, length, keep_size)

    def punch_hole(self, offset: int, length: int) -> None:
        """Zeroes a range, and frees its whole pages."""
        self._flushed().punch_hole(offset, length)

    def copy_range(self, offset: int, to: File, to_offset: int, length: int) -> int:
        """Copies a range to another file by sharing pages, and returns how long it was."""
        to.flush()
        return self._flushed().copy_range(offset, to, to_offset, length)

    def lock(self, *, shared: bool = False, blocking: bool = True) -> None:
        """Takes an advisory lock, as `flock` does. BlockingIOError if it may not wait for it."""
        self._flushed().lock(shared, blocking)

    def unlock(self) -> None:
        """Gives up the lock, if it has one."""
        self._flushed().unlock()

    def dup(self) -> RawFile:
        """Another handle, without a buffer, that shares this one's position and lock."""
        return RawFile(self._flushed().dup(), self._raw._mode, self._raw._open_files)

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle an open file; pass its path")


class RawFile(File, io.RawIOBase):
    """A file with no buffer. A write is never short, and is durable when it returns."""

    def __init__(self, native: _native.File, mode: Mode, open_files: OpenFiles) -> None:
        self._native = native
        self._mode = mode
        self._open_files = open_files
        self.name = native.name
        self.mode = mode.raw_spelling
        # There is nothing to flush, and a Python frame would cost as much as the write itself.
        self.pread = native.pread  # type: ignore[method-assign]
        self.preadinto = native.preadinto  # type: ignore[method-assign]
        self.pwrite = native.pwrite  # type: ignore[method-assign]
        open_files.add(self)

    def __repr__(self) -> str:
        return f"<pmfs.RawFile name={self.name!r} mode={self.mode!r}>"

    def readable(self) -> bool:
        self._checkClosed()
        return self._mode.reads

    def writable(self) -> bool:
        self._checkClosed()
        return self._mode.writes

    def seekable(self) -> bool:
        self._checkClosed()
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        return self._for_reading().readinto(buffer)

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            return self.readall()
        return self._for_reading().read(size)

    def readall(self) -> bytes:
        return self._for_reading().readall()

    def write(self, data: ReadableBuffer, /) -> int:
        return self._for_writing().write(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._native.seek(offset, whence)

    def truncate(self, size: int | None = None, /) -> int:
        size = self.tell() if size is None else size
        self._for_writing().truncate(size)
        return size

    def close(self) -> None:
        super().close()
        self._native.close()

    def _for_reading(self) -> _native.File:
        if not self.readable():
            raise io.UnsupportedOperation("File not open for reading")
        return self._native

    def _for_writing(self) -> _native.File:
        if not self.writable():
            raise io.UnsupportedOperation("File not open for writing")
        return self._native


class BufferedReader(File, io.BufferedReader):
    """A file opened with "rb"."""


class BufferedWriter(File, io.BufferedWriter):
    """A file opened with "wb", "xb" or "ab". What is written is durable once it is flushed."""


class BufferedRandom(File, io.BufferedRandom):
    """A binary file opened with "+". What is written is durable once it is flushed."""


class TextFile(File, io.TextIOWrapper):
    """A file opened as text. What is written is durable once it is flushed."""

    mode: str


class OpenFiles:
    """The files of one pool, so that closing it loses nothing that they have buffered."""

    def __init__(self, within: OpenFiles | None = None) -> None:
        self._within = within
        self._files: weakref.WeakValueDictionary[int, io.IOBase] = weakref.WeakValueDictionary()

    def add(self, file: io.IOBase) -> None:
        self._files[id(file)] = file
        if self._within is not None:
            self._within.add(file)

    def still_open(self) -> list[io.IOBase]:
        """Newest first, so that each layer comes before the one below it."""
        files = (reference() for reference in reversed(self._files.valuerefs()))
        return [file for file in files if file is not None and _is_open(file)]


def _is_open(file: io.IOBase) -> bool:
    try:
        return not file.closed
    except ValueError:  # It has been detached from the layer below.
        return False
