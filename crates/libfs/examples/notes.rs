//! Makes a pool, writes to it, and finds the files again. Remove `/dev/shm/demo.pmfs` afterwards.

use pmfs::Pmfs;
use std::os::unix::fs::FileExt;

fn main() -> std::io::Result<()> {
    let fs = Pmfs::create("/dev/shm/demo.pmfs", 1 << 30)?;
    fs.create_dir("/notes")?;
    fs.write("/notes/a", b"hello")?;
    let file = fs.create_file("/notes/b")?; // open to read and write
    file.write_all_at(b"x", 4096)?;
    fs.rename("/notes/b", "/notes/c")?;
    drop((file, fs));

    let fs = Pmfs::open("/dev/shm/demo.pmfs")?; // Clone + Send + Sync
    assert_eq!(fs.read("/notes/a")?, b"hello");
    assert_eq!(fs.metadata("/notes/c")?.len(), 4097);
    let mut byte = [0];
    fs.open_file("/notes/c")?.read_exact_at(&mut byte, 4096)?;
    fs.remove_file("/notes/c")
}
