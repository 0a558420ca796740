import multiprocessing
import pickle
import subprocess
import sys

import fsspec
import numpy
import pandas
import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest
import zarr
from fsspec.tests import abstract

import pmfs
from helpers import in_thread


@pytest.fixture(params=["opened", "connected"])
def options(request):
    if request.param == "connected":
        path = request.getfixturevalue("mounted_directory")
    else:
        path = request.getfixturevalue("pool_path")
        pmfs.format(path, size="64M")
    yield {"pool": str(path)}
    fsspec.filesystem("pmfs", pool=str(path)).close()


@pytest.fixture
def fs(options):
    return fsspec.filesystem("pmfs", **options)


class TestAbstract(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractPutTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, options):
        return fsspec.filesystem("pmfs", **options)

    @pytest.fixture
    def fs_path(self):
        return "/"


def test_the_pool_must_be_named_and_exist(pool_path):
    with pytest.raises(TypeError, match='storage option "pool"'):
        fsspec.filesystem("pmfs")
    with pytest.raises(FileNotFoundError):
        fsspec.filesystem("pmfs", pool=pool_path)


def test_a_pool_that_is_open_already_can_be_given(opened):
    with fsspec.open("pmfs://dir/a.gz", "wt", compression="infer", pool=opened) as file:
        file.write("text")
    assert opened.read_bytes("/dir/a.gz").startswith(b"\x1f\x8b")


def test_every_thread_and_spelling_gets_the_same_pool(fs, options):
    spelt = options["pool"].replace("/", "//")
    other = in_thread(lambda: fsspec.filesystem("pmfs", pool=spelt)).result()
    assert other.pool is fs.pool


def test_files_are_described_and_read_in_ranges(fs):
    fs.pipe("pmfs:///dir/a", b"0123456789")
    assert [(each["name"], each["size"]) for each in fs.ls("dir", detail=True)] == [("/dir/a", 10)]
    assert fs.ls("/dir/a") == ["/dir/a"]
    assert [fs.cat_file("dir/a", *span) for span in [(2, 4), (-3, None), (8, 99), (5, 2)]] == [
        b"23",
        b"789",
        b"89",
        b"",
    ]
    assert fs.created("dir/a").timestamp() <= fs.modified("dir/a").timestamp() + 1e-3
    with pytest.raises(FileNotFoundError):
        fs.ls("/missing")


def test_removing_a_tree_does_not_follow_its_links(fs):
    fs.pipe({"/tree/sub/a": b"", "/outside/b": b""})
    fs.pool.symlink("/outside", "/tree/link")
    with pytest.raises(IsADirectoryError):
        fs.rm("/tree")
    fs.rm("/tree", recursive=True)
    assert fs.find("/") == ["/outside/b"]
    fs.rm("/", recursive=True)
    assert fs.ls("/") == []


BEFORE = {"/log": b"one", "/moved": b"m", "/removed": b"r", "/replaced": b"old"}


def change_everything(fs):
    with fs.open("/dir/new", "w") as file:
        file.write("new")
    for entry in (b" two", b" three"):
        with fs.open("/log", "ab") as file:
            file.write(entry)
    fs.pipe("/replaced", b"new")
    with fs.open("/replaced", "r+b") as file:
        file.write(b"N")
    fs.cp("/removed", "/copy")
    fs.rm("/removed")
    fs.mv("/moved", "/dir/moved")


def contents(fs):
    return fs.cat(fs.find("/"))


def test_a_transaction_shows_nothing_until_it_commits_as_one(fs):
    fs.pipe(BEFORE)
    with fs.transaction:
        change_everything(fs)
        assert contents(fs) == BEFORE
        transactions = fs.pool.info().counters.transactions
    assert fs.pool.info().counters.transactions == transactions + 1
    assert contents(fs) == {
        "/copy": b"r",
        "/dir/moved": b"m",
        "/dir/new": b"new",
        "/log": b"one two three",
        "/replaced": b"New",
    }


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda fs: 1 / 0, ZeroDivisionError),
        (lambda fs: fs.pipe("/log/below", b""), NotADirectoryError),
        (lambda fs: fs.rm("/missing"), FileNotFoundError),
        (lambda fs: fs.open("/log", "xb"), FileExistsError),
        (lambda fs: fs.cp("/moved", "/stale"), OSError),
    ],
)
def test_a_transaction_that_fails_early_or_in_its_commit_leaves_nothing(fs, spoil, error):
    def fail():
        with fs.transaction:
            change_everything(fs)
            spoil(fs)

    fs.pipe(BEFORE)
    with pytest.raises(error):
        fail()
    assert fs.ls("/") == sorted(BEFORE)
    assert contents(fs) == BEFORE
    fs.pipe("/later", b"at once")
    assert fs.exists("/later")


def test_a_file_without_autocommit_waits_to_be_committed(fs):
    with fs.open("/a", "wb", autocommit=False) as file:
        file.write(b"x")
    assert not fs.exists("/a")
    file.commit()
    assert fs.cat("/a") == b"x"


def write_square(fs, number):
    fs.pipe(f"/squares/{number}", str(number**2).encode())


@pytest.mark.parametrize("options", ["connected"], indirect=True)
def test_a_connected_instance_pickles_into_workers(fs):
    with multiprocessing.get_context("fork").Pool(2) as workers:
        workers.starmap(write_square, [(fs, 2), (fs, 3)])
    reader = "import pickle, sys; print(pickle.load(sys.stdin.buffer).cat('/squares/3'))"
    printed = subprocess.check_output([sys.executable, "-c", reader], input=pickle.dumps(fs))
    assert (fs.cat("/squares/2"), printed) == (b"4", b"b'9'\n")


@pytest.mark.parametrize("options", ["opened"], indirect=True)
def test_an_opened_one_says_why_it_does_not(fs):
    with pytest.raises(TypeError, match="mount it"):
        pickle.dumps(fs)


def test_pandas_writes_and_reads_parquet_and_csv(options):
    frame = pandas.DataFrame({"day": [1, 1, 2], "fruit": ["pear", "fig", "plum"]})
    frame.to_parquet("pmfs://tables/a.parquet", storage_options=options)
    frame.to_csv("pmfs://tables/a.csv", index=False, storage_options=options)
    assert pandas.read_parquet("pmfs://tables/a.parquet", storage_options=options).equals(frame)
    assert pandas.read_csv("pmfs://tables/a.csv", storage_options=options).equals(frame)


def test_pyarrow_writes_and_reads_a_partitioned_dataset(fs):
    table = pyarrow.table({"day": [1, 1, 2], "count": [3, 4, 5]})
    pyarrow.parquet.write_to_dataset(table, "/sales", partition_cols=["day"], filesystem=fs)
    dataset = pyarrow.dataset.dataset("/sales", filesystem=fs, partitioning="hive")
    assert dataset.to_table(filter=pyarrow.dataset.field("day") == 1)["count"].to_pylist() == [3, 4]
    pyarrow.parquet.write_table(table, "pmfs://a.parquet", filesystem=fs)
    assert pyarrow.parquet.read_table("pmfs://a.parquet", filesystem=fs) == table


@pytest.mark.parametrize("shards", [None, (20, 20)])
def test_zarr_writes_and_reads_an_array(options, shards):
    values = numpy.arange(1600).reshape(40, 40)
    for _ in range(2):
        group = zarr.open_group("pmfs://grid.zarr", mode="w", storage_options=options)
        group.create_array("a", data=values, chunks=(10, 10), shards=shards)
    group = zarr.open_group("pmfs://grid.zarr", mode="r", storage_options=options)
    assert list(group) == ["a"]
    assert (group["a"][5:25, 5:25] == values[5:25, 5:25]).all()
