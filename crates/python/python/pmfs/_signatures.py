"""The two meanings of `open`, for type checkers."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias, Unpack, overload

from ._files import BufferedRandom, BufferedReader, BufferedWriter, RawFile, TextFile
from ._pool import Pool
from ._types import AnyPath, PoolOptions

TextMode: TypeAlias = Literal[
    "r", "w", "a", "x", "rt", "wt", "at", "xt", "r+", "w+", "a+", "x+", "r+t", "w+t", "a+t", "x+t"
]
ReadingMode: TypeAlias = Literal["rb"]
WritingMode: TypeAlias = Literal["wb", "ab", "xb"]
UpdatingMode: TypeAlias = Literal["r+b", "w+b", "a+b", "x+b", "rb+", "wb+", "ab+", "xb+"]
BinaryMode: TypeAlias = ReadingMode | WritingMode | UpdatingMode
Opener: TypeAlias = Callable[[AnyPath, int], RawFile]


class OpenPool(Protocol):
    def __call__(self, source: AnyPath, **options: Unpack[PoolOptions]) -> Pool: ...


class OpenFile(Protocol):
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: TextMode = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Opener | None = None,
    ) -> TextFile: ...
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: BinaryMode,
        buffering: Literal[0],
        *,
        opener: Opener | None = None,
    ) -> RawFile: ...
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: ReadingMode,
        buffering: Literal[-1] = -1,
        *,
        opener: Opener | None = None,
    ) -> BufferedReader: ...
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: WritingMode,
        buffering: Literal[-1] = -1,
        *,
        opener: Opener | None = None,
    ) -> BufferedWriter: ...
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: UpdatingMode,
        buffering: Literal[-1] = -1,
        *,
        opener: Opener | None = None,
    ) -> BufferedRandom: ...
    @overload
    def __call__(
        self,
        file: AnyPath,
        mode: str,
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Opener | None = None,
    ) -> Any: ...
