"""The fsspec protocol `pmfs`: `fsspec.filesystem("pmfs", pool=PATH)`."""

from ._filesystem import PmfsFileSystem

__all__ = ["PmfsFileSystem"]
