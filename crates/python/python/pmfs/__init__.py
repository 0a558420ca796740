"""A file system for persistent memory that runs inside your program.

    with pmfs.Pool.create("/dev/shm/demo.pmfs", "1G") as fs:
        fs.write_bytes("/greeting", b"hello")

Every operation is atomic, and durable when it returns. `pmfs.sim` tests a program against power
cuts, and `pmfs.fsspec` serves `pmfs://`.
"""

import os as _os

from . import _native
from ._entries import DirEntry
from ._files import BufferedRandom, BufferedReader, BufferedWriter, File, RawFile, TextFile
from ._native import Map, Transaction, format, grow, rollback
from ._pool import Pool
from ._reports import Counters, DefragReport, DeviceInfo, Info, ScrubReport, Snapshot, Space, Usage
from ._types import PoolOptions

__all__ = [
    "BufferedRandom",
    "BufferedReader",
    "BufferedWriter",
    "Counters",
    "DefragReport",
    "DeviceInfo",
    "DirEntry",
    "File",
    "Info",
    "Map",
    "Pool",
    "PoolOptions",
    "RawFile",
    "ScrubReport",
    "Snapshot",
    "Space",
    "TextFile",
    "Transaction",
    "Usage",
    "format",
    "grow",
    "rollback",
]

_os.register_at_fork(after_in_child=_native.after_fork)
