"""Compares pmfs from Python with the kernel's tmpfs, and mapping an array with reading it.

The contenders take turns within each round. A ratio is the median of the rounds' ratios.
"""

import argparse
import os
import platform
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy

import pmfs

PAGE = 4096
FILE_SIZE = 64 << 20
WRITES = 100_000
ARRAY_SIZE = 1 << 30
POOL_SIZE = ARRAY_SIZE + (512 << 20)

# Does its work once, and returns the seconds that it took.
Contender = Callable[[], float]


def race(rounds: int, first: Contender, second: Contender) -> tuple[float, float, float]:
    """The median times of the two, and the median of the first's over the second's."""
    times: dict[Contender, list[float]] = {first: [], second: []}
    for contender in times:
        contender()
    for turn in range(rounds):
        for contender in (first, second) if turn % 2 else (second, first):
            times[contender].append(contender())
    ratios = [a / b for a, b in zip(times[first], times[second], strict=True)]
    return (
        statistics.median(times[first]),
        statistics.median(times[second]),
        statistics.median(ratios),
    )


def compare_writes(fs: pmfs.Pool, directory: Path, rounds: int) -> None:
    page = os.urandom(PAGE)
    offsets = random.Random(0).choices(range(0, FILE_SIZE, PAGE), k=WRITES)
    contents = page * (FILE_SIZE // PAGE)
    (directory / "writes").write_bytes(contents)
    fs.write_bytes("/writes", contents)

    with (directory / "writes").open("r+b") as host, fs.open("/writes", "r+b", 0) as file:
        descriptor = host.fileno()

        def kernel() -> float:
            start = perf_counter()
            for offset in offsets:
                os.pwrite(descriptor, page, offset)
                os.fsync(descriptor)
            return perf_counter() - start

        def library() -> float:
            start = perf_counter()
            for offset in offsets:
                file.pwrite(page, offset)
            return perf_counter() - start

        theirs, ours, ratio = race(rounds, kernel, library)

    print(f"Durable random 4 KiB write, in a file of {FILE_SIZE >> 20} MiB")
    print(f"  os.pwrite + os.fsync  {theirs / WRITES * 1e6:9.3f} µs")
    print(f"  pmfs pwrite           {ours / WRITES * 1e6:9.3f} µs")
    print(f"  pmfs is {ratio:.2f} times as fast (target: at least 2)")


def compare_map_with_read(fs: pmfs.Pool, rounds: int) -> None:
    fs.write_bytes("/array", numpy.arange(ARRAY_SIZE // 8, dtype="i8").data)
    last = ARRAY_SIZE // 8 - 1

    with fs.open("/array", "rb", 0) as file:

        def mapping() -> float:
            start = perf_counter()
            array = numpy.frombuffer(memoryview(file.map()), "i8")
            assert array[last] == last
            return perf_counter() - start

        def reading() -> float:
            start = perf_counter()
            array = numpy.empty(ARRAY_SIZE // 8, "i8")
            file.preadinto(array.data, 0)
            assert array[last] == last
            return perf_counter() - start

        mapped, read, ratio = race(rounds, mapping, reading)

    print("A 1 GiB array from the pool, until its last element can be used")
    print(f"  read into a new array {read * 1e3:9.3f} ms")
    print(f"  map                   {mapped * 1e3:9.3f} ms")
    print(f"  mapping takes {ratio:.3f} of the time of reading (target: under 0.1)")


def describe_machine(fs: pmfs.Pool, directory: Path, rounds: int) -> None:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    models = (value.strip() for name, _, value in fields if name.strip() == "model name")
    info = fs.info()
    print(f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} CPUs")
    print(f"Linux {platform.release()}, Python {platform.python_version()}")
    print(f"Pool and host file in {directory} ({file_system_of(directory)}); {info.copy_routine}")
    print(f"Durability: {info.durability}")
    print(f"Medians of {rounds} rounds")


def file_system_of(directory: Path) -> str:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    kinds = {Path(point): kind for _, point, kind, *_ in mounts}
    return next(kinds[path] for path in (directory, *directory.parents) if path in kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default="/dev/shm", help="needs 1.6 GiB")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.directory.is_dir():
        parser.error(f"{arguments.directory} is not a directory")
    with (
        tempfile.TemporaryDirectory(dir=arguments.directory) as scratch,
        pmfs.Pool.create(Path(scratch, "pool"), POOL_SIZE) as fs,
    ):
        describe_machine(fs, arguments.directory.resolve(), arguments.rounds)
        print()
        compare_writes(fs, Path(scratch), arguments.rounds)
        print()
        compare_map_with_read(fs, arguments.rounds)


if __name__ == "__main__":
    main()
