//! What the process behind a request may do. A request itself names only a user and one group.

use std::os::unix::fs::MetadataExt;

use fuser::Request;
pub use pmfs::server::Capability;
use pmfs::server::Credentials;
use pmfs_core::Identity;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller {
    pub uid: Option<u32>,
    gid: Option<u32>,
    /// 0 if it lies outside this process's pid namespace.
    pub thread: u32,
}

impl From<&Request> for Caller {
    fn from(request: &Request) -> Self {
        Self { uid: request.uid(), gid: request.gid(), thread: request.pid() }
    }
}

impl Caller {
    /// Whether the caller is a thread of the process that serves the mount.
    pub fn is_this_process(&self) -> bool {
        let path = format!("/proc/self/task/{}", self.thread);
        std::fs::exists(path).unwrap_or(true)
    }

    /// Whether its thread is known to have ended.
    pub fn has_exited(&self) -> bool {
        self.thread != 0 && self.status("State:").is_none_or(|state| state.contains("zombie"))
    }

    /// Whether a path is known to lead to the same file for it as for this process.
    pub fn sees_the_same_files(&self) -> bool {
        let identity = |process: &str, part| {
            let found = std::fs::metadata(format!("/proc/{process}/{part}")).ok()?;
            Some((found.dev(), found.ino()))
        };
        let theirs = |part| identity(&self.thread.to_string(), part);
        ["ns/mnt", "root"]
            .into_iter()
            .all(|part| theirs(part).is_some_and(|it| Some(it) == identity("self", part)))
    }

    pub fn is_member(&self, gid: u32) -> bool {
        self.gid == Some(gid) || self.credentials().is_some_and(|all| all.identity.is_member(gid))
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.credentials().is_some_and(|credentials| credentials.has(capability))
    }

    /// If `/proc` does not tell, root is taken to have every capability, and anyone else is unknown.
    pub fn credentials(&self) -> Option<Credentials> {
        let Some(status) = self.read("status") else {
            return (self.uid == Some(0)).then(Credentials::root);
        };
        let groups = field(&status, "Groups:")?;
        let groups = groups.split_whitespace().filter_map(|id| id.parse().ok()).collect();
        let effective = u64::from_str_radix(&field(&status, "CapEff:")?, 16).ok()?;
        Some(Credentials {
            identity: Identity { uid: self.uid?, gid: self.gid?, groups },
            capabilities: if effective != 0 && self.shares_user_namespace() {
                effective
            } else {
                0
            },
        })
    }

    /// The flags of the descriptor that its system call has as the first argument.
    pub fn flags_of_first_argument(&self) -> Option<i32> {
        // It may not have gone to sleep yet.
        let looks = (0..100).map_while(|_| self.read("syscall"));
        let call =
            looks.inspect(|_| std::hint::spin_loop()).find(|call| !call.starts_with(b"running"))?;
        let fd = str::from_utf8(&call).ok()?.split(' ').nth(1)?.strip_prefix("0x")?;
        let about = self.read(&format!("fdinfo/{}", u32::from_str_radix(fd, 16).ok()?))?;
        i32::from_str_radix(&field(&about, "flags:")?, 8).ok()
    }

    /// Anyone can have every capability in a user namespace of their own.
    fn shares_user_namespace(&self) -> bool {
        self.read("uid_map") == std::fs::read("/proc/self/uid_map").ok()
    }

    fn status(&self, name: &str) -> Option<String> {
        field(&self.read("status")?, name)
    }

    fn read(&self, file: &str) -> Option<Vec<u8>> {
        std::fs::read(format!("/proc/{}/{file}", self.thread)).ok()
    }
}

fn field(file: &[u8], name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(file);
    text.lines().find_map(|line| line.strip_prefix(name)).map(|value| value.trim().into())
}
