//! What the process behind a request may do. A request itself names only a user and one group.

use fuser::Request;

/// The numbers of the capabilities that the kernel leaves to the file system.
#[derive(Clone, Copy)]
pub enum Capability {
    KeepSetId = 4,
    SystemAdmin = 21,
}

#[derive(Clone, Copy)]
pub struct Caller {
    uid: Option<u32>,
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

    pub fn is_member(&self, gid: u32) -> bool {
        let lists_it = |groups: String| groups.split_whitespace().any(|id| id.parse() == Ok(gid));
        self.gid == Some(gid) || self.status("Groups:").is_some_and(lists_it)
    }

    /// Root is taken to have every capability if `/proc` does not tell.
    pub fn has(&self, capability: Capability) -> bool {
        let Some(effective) = self.status("CapEff:") else { return self.uid == Some(0) };
        let effective = u64::from_str_radix(effective.trim(), 16).unwrap_or(0);
        effective & 1 << capability as u32 != 0 && self.shares_user_namespace()
    }

    /// Anyone can have every capability in a user namespace of their own.
    fn shares_user_namespace(&self) -> bool {
        self.read("uid_map") == std::fs::read("/proc/self/uid_map").ok()
    }

    fn status(&self, field: &str) -> Option<String> {
        let status = self.read("status")?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix(field)).map(String::from)
    }

    fn read(&self, file: &str) -> Option<Vec<u8>> {
        std::fs::read(format!("/proc/{}/{file}", self.thread)).ok()
    }
}
