import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pmfs
from helpers import in_thread, passes_in_forked_child, raises_errno


def test_a_transaction_reads_its_own_changes_and_commits_them(fs):
    with fs.open("/log", "w+b", buffering=0) as log, fs.transaction() as tx:
        tx.makedirs("/a/b")
        tx.mkdir("/a/c")
        tx.create("/a/file")
        tx.pwrite("/a/file", b"hello", 2)
        tx.truncate("/a/file", 6)
        tx.chmod("/a/file", 0o600)
        tx.append(log, b"entry")
        assert sorted(tx.listdir("/a")) == ["b", "c", "file"]
        assert (tx.pread("/a/file", 100, 2), tx.stat(log).st_size) == (b"hell", 5)
    assert (fs.read_bytes("/a/file"), fs.read_bytes("/log")) == (b"\0\0hell", b"entry")


@pytest.mark.parametrize("exception", [KeyError, KeyboardInterrupt])
def test_an_exception_rolls_back(fs, exception):
    def fail():
        with fs.transaction() as tx:
            tx.write_text("/a", "new")
            tx.mkdir("/b")
            raise exception

    fs.write_text("/a", "old")
    with pytest.raises(exception):
        fail()
    assert (fs.listdir(), fs.read_text("/a")) == (["a"], "old")


def test_it_goes_on_after_a_step_that_fails(fs):
    with fs.transaction() as tx:
        with pytest.raises(FileNotFoundError):
            tx.remove("/missing")
        tx.mkdir("/a")
    assert fs.exists("/a")


def test_an_unnamed_file_replaces_a_name_or_does_not(fs):
    fs.write_text("/a", "old")
    with fs.create_unnamed() as file:
        file.write(b"new")
        for commits in (False, True):
            tx = fs.transaction().__enter__()
            tx.remove("/a")
            tx.link(file, "/a")
            tx.__exit__(None if commits else KeyError)
            assert fs.read_text("/a") == ("new" if commits else "old")


def test_it_works_only_inside_its_block(fs):
    tx = fs.transaction()
    with pytest.raises(ValueError, match="has not begun"):
        tx.mkdir("/a")
    with tx:
        pass
    with pytest.raises(ValueError, match="has ended"):
        tx.mkdir("/a")
    with pytest.raises(ValueError, match="only once"):
        tx.__enter__()


def test_going_around_it_or_nesting_is_an_error_and_no_hang(fs):
    fs.write_text("/a", "old")
    fs.write_text("/other", "free")
    with fs.transaction() as tx:
        tx.write_text("/a", "new")
        assert fs.read_text("/other") == "free"
        for call in (lambda: fs.write_text("/a", ""), fs.transaction().__enter__):
            with raises_errno(errno.EDEADLK):
                call()
        with raises_errno(errno.EDEADLK):
            fs.transact(print)
    assert fs.read_text("/a") == "new"


def test_closing_the_pool_inside_it_is_refused(opened):
    with opened.transaction() as tx:
        tx.mkdir("/a")
        with raises_errno(errno.EDEADLK):
            opened.close()
    assert opened.exists("/a")


def test_closing_a_connection_inside_it_commits_nothing(connected, mounted_directory):
    tx = connected.transaction().__enter__()
    tx.mkdir("/a")
    connected.close()
    with raises_errno(errno.EBADF):
        tx.__exit__(None)
    assert not (mounted_directory / "a").exists()


def test_threads_that_wait_for_it_do_not_hold_the_gil(fs):
    fs.write_bytes("/a", b"old")
    file = fs.open("/a", "r+b", buffering=0)
    doomed = [fs.open("/a", "rb")]
    with fs.transaction() as tx:
        tx.write_bytes("/a", b"new")
        waiters = [
            in_thread(fs.read_bytes, "/a"),
            in_thread(file.pread, 3, 0),
            in_thread(lambda: file.map()[:]),
            in_thread(fs.transact, lambda other: other.read_bytes("/a")),
        ]
        writer = in_thread(file.pwrite, b"new", 0)
        dropper = in_thread(doomed.clear)
        with pytest.raises(TimeoutError):
            writer.result(0.2)
    assert [waiter.result(10) for waiter in waiters] == [b"new"] * 4
    assert (writer.result(10), dropper.result(10)) == (3, None)


def test_a_map_can_be_dropped_while_another_thread_holds_its_file(opened):
    opened.write_bytes("/a", bytes(8192))
    with opened.open("/a", "r+b") as file:
        maps = [file.map(0, 4096, writable=True)]
    with opened.transaction() as tx:
        tx.append("/a", b"x")
        dropper = in_thread(maps.clear)
        dropper.thread.join(0.1)
    dropper.result(10)
    assert len(opened.read_bytes("/a")) == 8193


def test_closing_the_pool_waits_for_it(opened):
    with opened.transaction() as tx:
        closer = in_thread(opened.close)
        closer.thread.join(0.1)
        tx.mkdir("/a")
    closer.result(10)
    assert opened.closed


def test_another_thread_cannot_use_it(fs):
    with fs.transaction() as tx:
        with pytest.raises(RuntimeError, match="thread that began it"):
            in_thread(tx.mkdir, "/theirs").result()
        tx.mkdir("/mine")
    assert fs.listdir() == ["mine"]


def test_ending_it_from_another_thread_rolls_it_back(fs):
    tx = fs.transaction().__enter__()
    tx.mkdir("/a")
    with pytest.raises(RuntimeError, match="thread that began it"):
        in_thread(tx.__exit__, None).result()
    assert fs.listdir() == []
    with pytest.raises(ValueError, match="has ended"):
        tx.mkdir("/b")


def begin_and_change(fs):
    tx = fs.transaction().__enter__()
    tx.mkdir("/a")
    return tx


def test_dropping_it_rolls_it_back(fs):
    begin_and_change(fs)
    assert in_thread(fs.listdir).result(10) == []


def test_the_end_of_its_thread_rolls_it_back(fs):
    tx = in_thread(begin_and_change, fs).result()
    assert fs.listdir() == []
    with pytest.raises(ValueError, match="has ended"):
        tx.mkdir("/b")


def test_nobody_waits_for_one_that_an_idle_thread_has_lost(fs):
    with ThreadPoolExecutor(1) as worker:
        transactions = []
        worker.submit(lambda: transactions.append(begin_and_change(fs))).result()
        transactions.clear()
        with pytest.raises(RuntimeError, match="abandoned"):
            fs.listdir()
        assert worker.submit(fs.listdir).result() == []
        assert fs.listdir() == []


def test_a_forked_child_cannot_end_it(fs):
    def child():
        with pytest.raises(ValueError, match="has ended"):
            tx.__exit__(None)

    with fs.transaction() as tx:
        tx.mkdir("/a")
        assert passes_in_forked_child(child)
        tx.mkdir("/b")
    assert sorted(fs.listdir()) == ["a", "b"]


def test_a_forked_child_is_not_held_up_by_one_of_another_thread(connected):
    def child():
        transactions.clear()
        connected.stat("/other")

    connected.mkdir("/other")
    with ThreadPoolExecutor(1) as worker:
        transactions = [connected.transaction()]
        worker.submit(lambda: transactions[0].__enter__() and None).result()
        pid = os.fork()
        if pid == 0:
            try:
                child()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0


def test_a_program_can_exit_in_the_middle_of_one(pool_path):
    program = f"""if True:
        import pmfs
        fs = pmfs.Pool.create({str(pool_path)!r}, "64M")
        tx = fs.transaction().__enter__()
        tx.mkdir("/a")
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=30)
    with pmfs.Pool.open(pool_path) as fs:
        assert fs.listdir() == []


def test_transact_returns_raises_and_takes_its_transaction_back(fs):
    kept = fs.transact(lambda tx: tx.mkdir("/a") or tx)
    with pytest.raises(ValueError, match="has ended"):
        kept.mkdir("/b")
    with pytest.raises(ZeroDivisionError):
        fs.transact(lambda tx: tx.mkdir("/c") or 1 / 0)
    assert fs.listdir() == ["a"]


def test_concurrent_transactions_lose_no_update(fs):
    def increment(tx):
        tx.write_text("/count", str(int(tx.read_text("/count")) + 1))

    def work():
        for _ in range(25):
            fs.transact(increment)
            with fs.transaction() as tx:
                increment(tx)

    fs.write_text("/count", "0")
    for worker in [in_thread(work) for _ in range(4)]:
        worker.result(60)
    assert fs.read_text("/count") == "200"
