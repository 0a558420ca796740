//! Counts of the way that calls took, which all processes of one `pmfs run --stats` share.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;

/// Holds the number of the System V shared memory in which the [`Counts`] lie.
pub const VARIABLE: &CStr = c"PMFS_STATS";

/// A kind of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Call {
    Read,
    Write,
    Sync,
    Map,
}

impl Call {
    /// Each, and its name.
    pub const ALL: [(Call, &str); 4] = [
        (Call::Read, "reads"),
        (Call::Write, "writes"),
        (Call::Sync, "syncs"),
        (Call::Map, "maps"),
    ];
}

macro_rules! outcomes {
    ($($name:ident: $words:literal,)*) => {
        /// That a call on a file of a mount took the fast way, or why it did not.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Outcome { $(#[doc = $words] $name,)* }

        impl Outcome {
            /// Each, in order, and what it means.
            pub const ALL: &[(Outcome, &str)] = &[$((Outcome::$name, $words),)*];
        }
    };
}

outcomes! {
    Fast: "took the fast way",
    PageCache: "suit the kernel's page cache, or need what it holds",
    KernelAlone: "need nothing of the server",
    Unusual: "had a flag, a length or an address that only the kernel handles",
    SizeLimit: "were under a limit on the size of files",
    Privileges: "were on a file with set-id bits or capabilities",
    Closed: "raced with a close of the file",
    Unreachable: "could not reach the server (another network namespace, or another version)",
    NoChannel: "found no channel free, or the user's limit reached",
    Device: "could not open the pool's devices, or those need msync",
    Failed: "failed, and were left for the kernel to report",
}

/// By [`Call`] and by [`Outcome`].
pub type Counts = [[AtomicU64; 16]; Call::ALL.len()];

const _: () = assert!(Outcome::ALL.len() <= 16);
