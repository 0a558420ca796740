//! Another process, which stores into a file through a shared map.
//!
//! The tests' own process would not do: its children hold copies of its descriptors for a moment,
//! and closing those takes the errors that a test is waiting for.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const PROGRAM: &str = "
import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
fd, size = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT), int(sys.argv[2])
os.ftruncate(fd, size)
base, size = libc.mmap(None, ctypes.c_size_t(size), 3, 1, fd, ctypes.c_long(0)), ctypes.c_size_t(size)
calls = {
    'store': lambda offset, count: ctypes.memset(base + offset, ord('x'), count),
    'msync': lambda: libc.msync(ctypes.c_void_p(base), size, 4),
    'munmap': lambda: libc.munmap(ctypes.c_void_p(base), size),
    'fsync': lambda: libc.fsync(fd),
    'close': lambda: libc.close(fd),
}
print(0, flush=True)
for line in sys.stdin:
    name, *numbers = line.split()
    print(ctypes.get_errno() if calls[name](*map(int, numbers)) == -1 else 0, flush=True)
";

/// What every store writes.
pub const STORED: u8 = b'x';

pub struct Mapper {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Mapper {
    /// Gives the file this size, and maps all of it.
    pub fn start(path: &Path, size: usize) -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", PROGRAM]).arg(path).arg(size.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut mapper = Self { child, answers };
        assert_eq!(mapper.answer(), 0);
        mapper
    }

    pub fn store(&mut self, offset: usize, len: usize) {
        assert_eq!(self.call(&format!("store {offset} {len}")), 0);
    }

    /// Calls `msync`, `munmap`, `fsync` or `close`, and returns the errno or 0.
    pub fn call(&mut self, name: &str) -> i32 {
        writeln!(self.child.stdin.as_ref().unwrap(), "{name}").unwrap();
        self.answer()
    }

    fn answer(&mut self) -> i32 {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().parse().expect("the mapping process should have answered")
    }
}

impl Drop for Mapper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn count_stored(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == STORED).count()
}
