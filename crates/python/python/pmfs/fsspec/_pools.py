"""The pools that fsspec has open. It makes an instance for each thread, and a pool opens once."""

import os
import threading

from .._pool import Pool

_pools: dict[str, Pool] = {}
_lock = threading.Lock()


def locate(source: str | bytes | os.PathLike[str]) -> str:
    """One spelling for all the names of a pool or a mount, whatever the working directory."""
    name = os.fsdecode(source)
    return os.path.realpath(name) if os.path.exists(name) else name


def get(location: str) -> Pool:
    with _lock:
        pool = _pools.get(location)
        if pool is None or pool.closed:
            pool = Pool.connect(location) if os.path.isdir(location) else Pool.open(location)
            _pools[location] = pool
        return pool


def close(location: str) -> None:
    if (pool := _pools.get(location)) is not None:
        pool.close()


def _forget_opened() -> None:
    """A forked child keeps the connections, but must open a pool for itself."""
    global _lock
    _lock = threading.Lock()
    for location, pool in list(_pools.items()):
        if pool._mount is None:
            del _pools[location]


os.register_at_fork(after_in_child=_forget_opened)
