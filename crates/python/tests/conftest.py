"""`fs` is an opened pool and then a connection. `PMFS_MOUNT` names the mount to connect to."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import pmfs


@pytest.fixture
def pool_path():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory, "pool")


@pytest.fixture
def opened(pool_path):
    with pmfs.Pool.create(pool_path, "128M") as pool:
        yield pool


@pytest.fixture
def mount():
    if "PMFS_MOUNT" not in os.environ:
        pytest.skip("NOT RUN: PMFS_MOUNT names no pmfs mount; scripts/python-test makes one")
    return Path(os.environ["PMFS_MOUNT"])


@pytest.fixture
def mounted_directory(mount):
    directory = tempfile.mkdtemp(dir=mount)
    yield Path(directory)
    shutil.rmtree(directory)


@pytest.fixture
def connected(mounted_directory):
    with pmfs.Pool.connect(mounted_directory) as pool:
        yield pool


@pytest.fixture(params=["opened", "connected"])
def fs(request):
    return request.getfixturevalue(request.param)
