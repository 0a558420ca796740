"""The entries of a directory."""

import os
import stat
from dataclasses import dataclass, field
from typing import AnyStr, Generic

from . import _native


@dataclass(frozen=True)
class DirEntry(Generic[AnyStr]):
    """One result of `Pool.scandir`, with the methods of `os.DirEntry`."""

    name: AnyStr
    path: AnyStr
    _inode: int = field(repr=False)
    _type: int = field(repr=False)
    _pool: _native.Pool = field(repr=False)

    def __fspath__(self) -> AnyStr:
        return self.path

    def inode(self) -> int:
        return self._inode

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._pool.stat(self.path, follow_symlinks=follow_symlinks)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._type)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def _mode(self, follow_symlinks: bool) -> int:
        if follow_symlinks and self.is_symlink() and self._pool.exists(self.path):
            return self.stat().st_mode
        return self._type
