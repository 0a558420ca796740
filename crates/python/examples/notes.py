import numpy, pmfs

with pmfs.Pool.create("/dev/shm/demo.pmfs", "1G") as fs:  # or Pool.open(...), Pool.connect("/mnt")
    fs.mkdir("/notes")
    with fs.open("/notes/a", "w") as f:
        f.write("hello")
    with fs.transaction() as tx:
        tx.write_bytes("/notes/b", bytes([1]) * 4096)
        tx.rename("/notes/a", "/notes/c")
    assert fs.read_bytes("/notes/c") == b"hello"
    with fs.open("/notes/b", "rb") as f, f.map() as view:
        assert numpy.frombuffer(view, "u1").sum() == 4096  # no copy
