"""A pool as an fsspec file system."""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Callable
from datetime import UTC, datetime
from glob import has_magic
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from .. import _native
from .._files import File
from .._modes import Mode
from .._pool import Pool
from . import _pools
from ._transaction import Change, Draft, Transaction

_TYPES = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}


class PmfsFileSystem(AbstractFileSystem):
    """`pool` is a pool to open, a mount point to connect to, or a `pmfs.Pool`.

    With `auto_mkdir`, writing a file creates its missing parents, as in an object store.
    """

    protocol = "pmfs"
    root_marker = "/"
    transaction_type = Transaction

    def __init__(
        self,
        pool: str | os.PathLike[str] | Pool | None = None,
        auto_mkdir: bool = True,
        **options: Any,
    ) -> None:
        if pool is None:
            raise TypeError('pmfs:// needs the storage option "pool": a pool or a mount point')
        super().__init__(**options)
        self.auto_mkdir = auto_mkdir
        self._source = pool if isinstance(pool, Pool) else _pools.locate(pool)
        self.pool.exists("/")

    @property
    def pool(self) -> Pool:
        """The pool itself, for maps and snapshots."""
        return self._source if isinstance(self._source, Pool) else _pools.get(self._source)

    def close(self) -> None:
        """Closes the pool that a path named, for all instances. Their next use opens it again."""
        if not isinstance(self._source, Pool):
            _pools.close(self._source)

    @property
    def fsid(self) -> str:
        return f"pmfs_{self.pool.info().uuid}_{self.pool.stat('/').st_ino}"

    def __reduce__(self) -> tuple[Any, ...]:
        # An opened pool refuses here, and not later in a worker.
        self.pool.__reduce__()
        return type(self), (self._source, self.auto_mkdir)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return "/" + super()._strip_protocol(path).lstrip("/")

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        pool = self.pool
        found = pool.stat(path, follow_symlinks=False)
        link = {}
        if stat.S_ISLNK(found.st_mode):
            link = {"destination": pool.readlink(path)}
            with contextlib.suppress(OSError):
                found = pool.stat(path)
        return {
            "name": path,
            "size": found.st_size,
            "type": _TYPES.get(stat.S_IFMT(found.st_mode), "other"),
            "islink": bool(link),
            "mode": found.st_mode,
            "uid": found.st_uid,
            "gid": found.st_gid,
            "ino": found.st_ino,
            "nlink": found.st_nlink,
            "mtime": found.st_mtime,
            **link,
        }

    def ls(self, path: str, detail: bool = False, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            paths = sorted(posixpath.join(path, name) for name in self.pool.listdir(path))
        except NotADirectoryError:
            paths = [self.info(path)["name"]]
        if not detail:
            return paths
        listing = []
        for each in paths:
            with contextlib.suppress(FileNotFoundError):  # It was removed meanwhile.
                listing.append(self.info(each))
        return listing

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self.pool.exists(self._strip_protocol(path))

    def created(self, path: str) -> datetime:
        return self.pool.created(self._strip_protocol(path))

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.pool.stat(self._strip_protocol(path)).st_mtime, UTC)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        path = self._strip_protocol(path)
        if start is None and end is None:
            return self.pool.read_bytes(path)
        with self.pool.open(path, "rb", buffering=0) as file:
            wanted = range(file.stat().st_size)[start:end]
            return file.pread(len(wanted), wanted.start)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> File:
        path = self._strip_protocol(path)
        parsed = Mode(mode)
        file: Any
        if parsed.writes and not autocommit:
            file = self._draft(path, parsed)
        else:
            if parsed.purpose != "r":
                self._make_parents(self.pool, path)
            file = self.pool.open(path, mode)
        # What users of fsspec's own files expect.
        file.fs = self
        file.path = path
        file.size = file.stat().st_size
        return file  # type: ignore[no-any-return]

    def _draft(self, path: str, mode: Mode) -> Draft:
        if mode.purpose == "x" and self.exists(path) and not self._intrans:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        draft = Draft(self.pool, path, mode, self.auto_mkdir)
        if mode.purpose == "a":
            with contextlib.suppress(FileNotFoundError):
                self._copy_into(draft, path)
            draft.seek(0, os.SEEK_END)
        elif mode.purpose == "r":
            self._copy_into(draft, path)
            # fsspec enlists the files of the other modes itself.
            if self._intrans:
                self.transaction.files.append(draft)
        return draft

    def _copy_into(self, draft: Draft, path: str) -> None:
        earlier = self.transaction.draft_of(path) if self._intrans else None
        with earlier.written().dup() if earlier else self.pool.open(path, "rb") as source:
            source.copy_range(0, draft, 0, source.stat().st_size)

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        path = self._strip_protocol(path)
        if mode == "create" or self._intrans:
            draft = self._draft(path, Mode("xb" if mode == "create" else "wb"))
            draft.write(value)
            self._submit(draft)
        else:
            self._make_parents(self.pool, path)
            self.pool.write_bytes(path, value)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        source, target = self._strip_protocol([path1, path2])
        if self.isdir(source):
            self.makedirs(target, exist_ok=True)
        elif self._intrans:
            draft = self._draft(target, Mode("wb"))
            self._copy_into(draft, source)
            self._submit(draft)
        else:
            self._make_parents(self.pool, target)
            self.pool.copy(source, target)

    def _submit(self, draft: Draft) -> None:
        draft.close()
        if self._intrans:
            self.transaction.files.append(draft)
        else:
            draft.commit()

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """One path to another is a rename. Lists, patterns and merges copy and then remove."""
        path1, path2 = stringify_path(path1), stringify_path(path2)
        is_plain = all(isinstance(path, str) and not path.endswith("/") for path in (path1, path2))
        if not is_plain or has_magic(path1) or maxdepth is not None or self.isdir(path2):
            super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth, **kwargs)
            return
        source, target = self._strip_protocol([path1, path2])

        def rename(scope: _native.Scope) -> None:
            self._make_parents(scope, target)
            scope.rename(source, target)

        self._change(rename, source, target)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        path = self._strip_protocol(path)
        if not create_parents:
            self.pool.stat(posixpath.dirname(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        path = self._strip_protocol(path)
        self._change(lambda scope: scope.makedirs(path, exist_ok=exist_ok))

    def rmdir(self, path: str) -> None:
        path = self._strip_protocol(path)
        self._change(lambda scope: scope.rmdir(path), path)

    def rm_file(self, path: str) -> None:
        path = self._strip_protocol(path)
        self._change(lambda scope: scope.remove(path), path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        # Not expanded recursively, which would follow symbolic links out of the tree.
        for top in reversed(self.expand_path(path)):
            self._remove(top, (maxdepth or -1) if recursive else None)

    def _remove(self, path: str, depth: int | None) -> None:
        """Goes `depth` levels into a directory: -1 for all, and None for not even an empty one."""
        if depth is None or not self._is_real_directory(path):
            self.rm_file(path)
        elif depth < 0 and path != "/":
            self._change(lambda scope: scope.rmtree(path), path)
        elif depth != 0:
            for child in self.ls(path):
                self._remove(child, depth - 1)

    def _is_real_directory(self, path: str) -> bool:
        return self.isdir(path) and not self.info(path)["islink"]

    def _change(self, apply: Callable[[_native.Scope], object], *paths: str) -> None:
        if self._intrans:
            self.transaction.files.append(Change(apply, paths))
        else:
            apply(self.pool)

    def _make_parents(self, scope: _native.Scope, path: str) -> None:
        if self.auto_mkdir:
            scope.makedirs(posixpath.dirname(path), exist_ok=True)
