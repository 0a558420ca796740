import numpy
import pytest

from pmfs.sim import Failure, Simulation


def create_store(fs):
    fs.write_text("/config", "old")


def save_carelessly(fs, text):
    with fs.open("/config", "w") as file:
        file.write(text)


def save_carefully(fs, text):
    with fs.open("/config.new", "w") as file:
        file.write(text)
    fs.rename("/config.new", "/config")


def holds_a_whole_text(fs, saved, saving):
    assert fs.read_text("/config") in (["old", *saved][-1], saving)


def test_a_careful_program_passes():
    report = Simulation(setup=create_store).run_steps("ab", save_carefully, holds_a_whole_text)
    assert report.images > 20


def test_a_careless_one_is_caught_shrunk_and_replayed():
    complaints = set()
    for _ in range(2):
        with pytest.raises(Failure, match="power cut") as raised:
            Simulation(setup=create_store, seed=7).run_steps(
                ["a", "b", "c"], save_carelessly, holds_a_whole_text
            )
        complaints.add(str(raised.value).partition("AssertionError")[0])
    assert (raised.value.seed, len(raised.value.steps), len(complaints)) == (7, 1, 1)
    assert isinstance(raised.value.__cause__, AssertionError)


def test_a_transaction_is_all_or_nothing_and_durable_once_acknowledged():
    def workload(fs, progress):
        with fs.transaction() as tx:
            tx.write_text("/a", "a")
            tx.write_text("/b", "b")
        progress.acknowledge()

    def check(fs, acknowledged):
        seen.add((tuple(sorted(fs.listdir())), acknowledged))

    seen = set()
    Simulation().run(workload, check)
    assert seen == {((), 0), (("a", "b"), 0), (("a", "b"), 1)}


def test_a_published_array_is_whole_or_absent():
    def workload(fs, progress):
        with fs.create_unnamed() as file:
            file.allocate(0, 4096)
            with file.map(writable=True) as view:
                numpy.frombuffer(view, "u1")[:] = 1
            fs.link(file, "/a")

    def check(fs, acknowledged):
        if fs.exists("/a"):
            array = numpy.frombuffer(fs.open("/a", "rb").map(), "u1")
            assert array.sum() == expected

    expected = 4096
    assert Simulation(samples=1).run(workload, check).images > 0
    expected = 0
    with pytest.raises(Failure):
        Simulation(samples=1).run(workload, check)


def test_a_write_buffer_loses_what_was_not_synced():
    def workload(fs, progress):
        with fs.open("/a", "wb", buffering=0) as file:
            file.write(bytes(4096))
            progress.acknowledge()

    def check(fs, acknowledged):
        assert not acknowledged or fs.stat("/a").st_size == 4096

    Simulation().run(workload, check)
    with pytest.raises(Failure):
        Simulation(write_buffer="1M").run(workload, check)


def test_what_a_workload_keeps_stops_working():
    def workload(fs, progress):
        kept.extend([fs.listdir, progress.acknowledge, fs.open("/a", "wb", 0).stat])
        kept.append(fs.transaction().__enter__().__enter__)

    kept = []
    Simulation(samples=0).run(workload, lambda fs, acknowledged: None)
    for call in kept:
        with pytest.raises(ValueError, match=r"closed|ended"):
            call()


def test_a_map_that_is_kept_is_an_error_and_no_crash():
    def check(fs, acknowledged):
        kept.append(memoryview(fs.open("/config", "rb").map()))

    kept = []
    with pytest.raises(BufferError, match="outlived"):
        Simulation(setup=create_store).run(lambda fs, progress: fs.mkdir("/a"), check)
    assert len(bytes(kept[0])) == 3


def test_an_interruption_is_not_a_failure():
    def check(fs, saved, saving):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Simulation().run_steps("abc", save_carefully, check)
