"""What a pool tells about itself. The fields are those of the Rust library's types."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ._types import Protection


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One snapshot. Deleting it gives back `exclusive_bytes`."""

    name: str
    path: str
    created: datetime
    exclusive_bytes: int


@dataclass(frozen=True, kw_only=True)
class Space:
    """How full a pool is. Writes can take `available_bytes`."""

    total_bytes: int
    free_bytes: int
    available_bytes: int
    inodes: int
    free_inodes: int


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a pool's bytes are used for."""

    data: int
    metadata: int
    snapshots: int
    redundancy: int
    retired: int
    reserve: int
    available: int


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """One member of a pool. It has no `path` if it is missing."""

    path: Path | None
    size: int
    numa_node: int | None
    new_dirty_shutdowns: int | None
    errors: int
    repairs: int
    holds_both_copies: bool


@dataclass(frozen=True, kw_only=True)
class Counters:
    """Operations, cleaning and repairs, most of them since the pool was opened."""

    operations: int
    transactions: int
    logs_cleaned: int
    metadata_repairs: int
    data_repairs: int
    unrepairable: int
    dropped_operations: int
    retired_pages: int
    known_damage: int
    buffered_bytes: int
    cache_bytes: int
    emulated_bytes_written: int | None


@dataclass(frozen=True, kw_only=True)
class Info:
    """What a pool is. `durability` is a sentence on what a finished operation survives."""

    uuid: str
    label: str
    format_version: int
    protection: Protection
    durability: str
    survives_power_cut: bool
    copy_routine: str
    devices: list[DeviceInfo]
    read_only: bool
    read_only_reason: str | None
    recovered: bool
    write_buffer: int | None
    last_scrub: datetime | None
    unpaired_bytes: int
    counters: Counters


@dataclass(frozen=True, kw_only=True)
class ScrubReport:
    """What a scrub found. `damaged` has the start and end of each lost range, by path."""

    inodes: int
    bytes: int
    repaired: int
    damaged: dict[str, list[tuple[int, int]]]


@dataclass(frozen=True, kw_only=True)
class DefragReport:
    """What was moved, and how much free space lay in whole 2 MiB regions before and after."""

    moved_bytes: int
    whole_bytes_before: int
    whole_bytes: int
    free_bytes: int
