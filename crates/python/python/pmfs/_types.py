"""Names for the types of arguments."""

import os
from typing import Literal, TypeAlias, TypedDict

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# A number of bytes, or text such as "4G".
Size: TypeAlias = int | str

Protection: TypeAlias = Literal["checksums", "parity", "mirror"]


class PoolOptions(TypedDict, total=False):
    """How to open a pool, as in the Rust library. `wait` is in seconds."""

    read_only: bool
    degraded: bool
    require_durable: bool
    msync: bool
    relatime: bool
    write_buffer: Size
    cache: Size
    writers_per_device: int
    emulate: str
    wait: float
    owner: tuple[int, int]
    umask: int
