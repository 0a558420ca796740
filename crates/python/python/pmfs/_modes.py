"""The arguments of the built-in `open`, and the layers of `io` that they ask for."""

import io
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

from . import _native
from ._files import BufferedRandom, BufferedReader, BufferedWriter, OpenFiles, RawFile, TextFile

AnyFile: TypeAlias = RawFile | BufferedReader | BufferedWriter | BufferedRandom | TextFile

_FLAGS = {
    "r": 0,
    "w": os.O_CREAT | os.O_TRUNC,
    "x": os.O_CREAT | os.O_EXCL,
    "a": os.O_CREAT | os.O_APPEND,
}


class Mode:
    """A mode such as "r+b"."""

    def __init__(self, spelling: str) -> None:
        if not isinstance(spelling, str):
            raise TypeError(f"mode must be str, not {type(spelling).__name__}")
        letters = set(spelling)
        if not letters <= set("rwxabt+") or len(letters) < len(spelling):
            raise ValueError(f"invalid mode: {spelling!r}")
        if {"b", "t"} <= letters:
            raise ValueError("can't have text and binary mode at once")
        purposes = letters & _FLAGS.keys()
        if len(purposes) != 1:
            raise ValueError("must have exactly one of create/read/write/append mode")
        self.spelling = spelling
        self.purpose = purposes.pop()
        self.is_binary = "b" in letters
        self.reads = self.purpose == "r" or "+" in letters
        self.writes = self.purpose != "r" or "+" in letters

    @classmethod
    def of_flags(cls, flags: int) -> Self:
        """The mode with the same access as these flags of `os.open`."""
        access = flags & os.O_ACCMODE
        if access == os.O_RDONLY:
            return cls("rb")
        purpose = "a" if flags & os.O_APPEND else "w"
        return cls(f"{purpose}b" if access == os.O_WRONLY else f"{purpose}b+")

    @property
    def flags(self) -> int:
        if not self.writes:
            return os.O_RDONLY
        return _FLAGS[self.purpose] | (os.O_RDWR if self.reads else os.O_WRONLY)

    @property
    def raw_spelling(self) -> str:
        """As `io.FileIO` has it."""
        if not (self.reads and self.writes):
            return f"{self.purpose}b"
        return "rb+" if self.purpose == "w" else f"{self.purpose}b+"


@dataclass(frozen=True)
class Layers:
    """Checks its arguments when it is made, before any file is created or emptied."""

    mode: Mode
    buffering: int = -1
    encoding: str | None = None
    errors: str | None = None
    newline: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.buffering, int):
            raise TypeError(f"buffering must be int, not {type(self.buffering).__name__}")
        if not self.mode.is_binary:
            if self.buffering == 0:
                raise ValueError("can't have unbuffered text I/O")
            io.TextIOWrapper(io.BytesIO(), self.encoding, self.errors, self.newline)
            return
        for argument in ("encoding", "errors", "newline"):
            if getattr(self, argument) is not None:
                raise ValueError(f"binary mode doesn't take the {argument} argument")
        if self.buffering == 1:
            message = "line buffering (buffering=1) isn't supported in binary mode"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def over(self, native: _native.File, open_files: OpenFiles) -> AnyFile:
        raw = RawFile(native, self.mode, open_files)
        if self.mode.purpose == "a":
            raw.seek(0, os.SEEK_END)
        if self.buffering == 0:
            return raw
        size = self.buffering if self.buffering > 1 else io.DEFAULT_BUFFER_SIZE
        buffered = self._buffered_class()(raw, size)
        open_files.add(buffered)
        if self.mode.is_binary:
            return buffered
        text = TextFile(buffered, self.encoding, self.errors, self.newline, self.buffering == 1)
        text.mode = self.mode.spelling
        open_files.add(text)
        return text

    def _buffered_class(
        self,
    ) -> Callable[[RawFile, int], BufferedReader | BufferedWriter | BufferedRandom]:
        if not self.mode.writes:
            return BufferedReader
        return BufferedRandom if self.mode.reads else BufferedWriter
