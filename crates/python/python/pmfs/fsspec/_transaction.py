"""fsspec's transactions, which put changes off until the end, as one transaction of the pool.

So nothing is locked while the caller's block runs, and any thread may add to it.
"""

import contextlib
import errno
import posixpath
from collections.abc import Callable

import fsspec.transaction

from .. import _native
from .._files import BufferedRandom, RawFile
from .._modes import Mode
from .._pool import Pool


class Change:
    """A call that has been put off, and the paths that will name something else after it."""

    def __init__(self, apply: Callable[[_native.Scope], object], paths: tuple[str, ...]) -> None:
        self.apply = apply
        self.paths = paths

    def discard(self) -> None:
        """It holds nothing."""


class Draft(BufferedRandom):
    """A file that has no name until it is committed."""

    def __init__(self, pool: Pool, path: str, mode: Mode, make_parents: bool) -> None:
        self.path = path
        self._pool = pool
        self._is_exclusive = mode.purpose == "x"
        self._make_parents = make_parents
        # Outlives `close`. Its directory gives it a group and an ACL.
        self.contents: RawFile = pool.create_unnamed(_nearest_directory(pool, path))
        super().__init__(self.contents.dup())

    def written(self) -> RawFile:
        """Its contents so far."""
        if not self.closed:
            self.flush()
        return self.contents

    def apply(self, scope: _native.Scope) -> None:
        if self._make_parents:
            scope.makedirs(posixpath.dirname(self.path), exist_ok=True)
        if not self._is_exclusive:
            with contextlib.suppress(FileNotFoundError):
                scope.remove(self.path)
        scope.link(self.contents, self.path)

    def commit(self) -> None:
        apply_all(self._pool, [self])

    def discard(self) -> None:
        # Bytes that cannot be flushed were not wanted anyway.
        with contextlib.suppress(OSError):
            self.close()
        self.contents.close()


def _nearest_directory(pool: Pool, path: str) -> str:
    parent = posixpath.dirname(path)
    return parent if pool.exists(parent) else _nearest_directory(pool, parent)


def apply_all(pool: Pool, changes: list[Change | Draft]) -> None:
    """Applies all of them or none."""
    try:
        for change in changes:
            if isinstance(change, Draft):
                change.close()
        with pool.transaction() as transaction:
            for change in changes:
                change.apply(transaction)
    finally:
        discard_all(changes)


def discard_all(changes: list[Change | Draft]) -> None:
    for change in changes:
        change.discard()


class Transaction(fsspec.transaction.Transaction):
    """Its `files` are changes and drafts, in the order in which they were made."""

    def complete(self, commit: bool = True) -> None:
        changes = list(self.files)
        self.files.clear()
        self.fs._intrans = False
        self.fs._transaction = None
        if commit:
            apply_all(self.fs.pool, changes)
        else:
            discard_all(changes)

    def draft_of(self, path: str) -> Draft | None:
        """What `path` will hold, if this transaction has written it.

        Refuses a path that it has moved or removed, whose present contents would be the wrong ones.
        """
        for change in reversed(self.files):
            if isinstance(change, Draft):
                if change.path == path:
                    return change
            elif any(f"{path}/".startswith(f"{changed}/") for changed in change.paths):
                message = "cannot copy or extend what this transaction has moved or removed"
                raise OSError(errno.EBUSY, message, path)
        return None
