//! The `-o` options.

use std::str::FromStr;
use std::time::Duration;

use nix::mount::MsFlags;
use pmfs_core::{Atime, Escaped, OpenOptions, parse_size};
use pmfs_sim::{Emulation, Emulator};

use super::labels;
use crate::mount::Settings;

pub const HELP: &str = "\
Mount options:
  ro, rw             With ro, no byte of the pool changes, even after a crash
  relatime, strictatime, noatime, nodiratime
                     When reading updates the access time [default: relatime]
  nosuid, nodev, noexec, nosymfollow, sync, dirsync
                     As for any file system
  context=, fscontext=, defcontext=, rootcontext=, smackfs...=
                     Labels for SELinux or Smack; refused if that is not enabled
  allow_other        Let other users in, with permissions enforced [default for root]
  create=SIZE        The same as --create
  buffer=SIZE        Keep writes in DRAM until fsync, or for up to 30 seconds
  cache=SIZE         DRAM for the inodes that nobody is using [default: an eighth of memory]
  require_durable    Refuse a backing that would not survive a power cut
  no_msync           Write a pool in a disk file back only at fsync and unmount
  degraded           Mount a mirrored pool that lacks a member, which is then stale
  emulate[=MEDIUM]   Slow the medium down: default, optane or LATENCY_NS[:BYTES_PER_SECOND]
  writers=N          Large writes at a time on each device; 0 for any number
                     [default: 4 on persistent memory]
  routine=NAME       Copy routine [default: the fastest that the CPU has]
  threads=N          Threads that serve requests [default: one for each core, 4 to 16]
  spin=MICROSECONDS  How long to stay awake after a request [default: 100]
                     After a steady stream of requests, it is 2 to 4 ms
  wait=SECONDS       How long to wait for another process to close the pool [default: 10]
  notakeover         End the mount if its server dies, and do not start another
  remount            Change ro, rw, the access time and the flags above on a live mount

Options meant for mount(8) and systemd (defaults, nofail, _netdev, x-* and so on) are ignored,
and so are iversion, lazytime, mand, silent and their opposites.";

const DEFAULT_WAIT: Duration = Duration::from_secs(10);

/// Each flag, the option that sets it and the option that clears it.
const FLAGS: [(MsFlags, &str, &str); 11] = [
    (MsFlags::MS_RDONLY, "ro", "rw"),
    (MsFlags::MS_NOSUID, "nosuid", "suid"),
    (MsFlags::MS_NODEV, "nodev", "dev"),
    (MsFlags::MS_NOEXEC, "noexec", "exec"),
    (MsFlags::MS_NOATIME, "noatime", "atime"),
    (MsFlags::MS_RELATIME, "relatime", "norelatime"),
    (MsFlags::MS_STRICTATIME, "strictatime", "nostrictatime"),
    (MsFlags::MS_NODIRATIME, "nodiratime", "diratime"),
    (MsFlags::MS_SYNCHRONOUS, "sync", "async"),
    (MsFlags::MS_DIRSYNC, "dirsync", "nodirsync"),
    (MsFlags::from_bits_retain(libc::MS_NOSYMFOLLOW), "nosymfollow", "symfollow"),
];

/// Setting one of these clears the others. With none of them, the kernel takes `relatime`.
const ATIME_MODES: MsFlags =
    MsFlags::MS_NOATIME.union(MsFlags::MS_RELATIME).union(MsFlags::MS_STRICTATIME);

const IGNORED: [&str; 4] = [
    // Meant for mount(8) or systemd.
    "defaults auto noauto nofail _netdev user nouser users nousers owner noowner group nogroup \
     comment helper uhelper",
    // Repeated from the mount table at a remount.
    "user_id group_id default_permissions seclabel",
    // Always in force.
    "acl user_xattr",
    // Flags of mount(2) that change nothing on FUSE. Linux has dropped mandatory locks.
    "lazytime nolazytime iversion noiversion silent loud mand nomand",
];

pub struct Options {
    pub mount: Settings,
    pub open: OpenOptions,
    pub create: Option<u64>,
    pub remount: bool,
    /// Whether a server that dies gets a successor.
    pub takes_over: bool,
}

impl Options {
    /// A later option overrides an earlier one. `sloppy` skips those that are unknown.
    pub fn parse(lists: &[String], sloppy: bool) -> Result<Self, String> {
        let open = OpenOptions { wait: DEFAULT_WAIT, ..Default::default() };
        let mut options = Self {
            mount: Settings::default(),
            open,
            create: None,
            remount: false,
            takes_over: true,
        };
        for option in lists.iter().flat_map(|list| split(list)) {
            let shown = Escaped(option.as_bytes());
            let known =
                options.apply(option).map_err(|why| format!("option \"{shown}\": {why}"))?;
            if !known && !sloppy {
                return Err(format!("unknown option \"{shown}\"; \"pmfs-fuse --help\" lists them"));
            }
        }

        let flags = options.mount.flags;
        options.open.read_only = flags.contains(MsFlags::MS_RDONLY);
        options.open.atime =
            if flags.contains(MsFlags::MS_NOATIME) { Atime::Never } else { Atime::Relative };
        Ok(options)
    }

    /// Returns whether the option is known.
    fn apply(&mut self, option: &str) -> Result<bool, String> {
        let (name, value) = option.split_once('=').map_or((option, None), |(n, v)| (n, Some(v)));
        let required = || value.ok_or_else(|| format!("it needs a value, as in {name}=..."));
        match (name, value) {
            ("allow_other", None) => self.mount.allow_other = true,
            ("remount", None) => self.remount = true,
            ("takeover" | "notakeover", None) => self.takes_over = name == "takeover",
            ("require_durable", None) => self.open.require_durable = true,
            ("no_msync", None) => self.open.no_msync = true,
            ("degraded", None) => self.open.degraded = true,
            ("create", _) => self.create = Some(parse_size(required()?)?),
            ("buffer", _) => self.open.buffer = Some(parse_size(required()?)?).filter(|&n| n > 0),
            ("cache", _) => self.open.cache = Some(parse_size(required()?)?),
            ("emulate", _) => {
                let medium = value.map_or(Ok(Emulation::default()), Emulation::from_str)?;
                self.open.tap = Some(Emulator::new(medium));
            }
            ("writers", _) => self.open.writers_per_device = Some(number(required()?, 0, 1024)?),
            ("routine", _) => self.open.routine = Some(required()?.parse()?),
            ("threads", _) => self.mount.threads = number(required()?, 1, 256)?,
            ("spin", _) => {
                self.mount.spin = Duration::from_micros(number(required()?, 0, 10_000)? as u64);
            }
            ("wait", _) => {
                self.open.wait = Duration::from_secs(number(required()?, 0, 86_400)? as u64);
            }
            _ if labels::is_label(option) => {
                self.mount.labels.push(format!("{name}={}", required()?));
            }
            _ => match FLAGS.iter().find(|(_, set, clear)| [*set, *clear].contains(&option)) {
                Some((flag, set, _)) => self.set_flag(*flag, option == *set),
                None => return Ok(is_ignored(name)),
            },
        }
        Ok(true)
    }

    fn set_flag(&mut self, flag: MsFlags, on: bool) {
        if on && ATIME_MODES.contains(flag) {
            self.mount.flags.remove(ATIME_MODES);
        }
        self.mount.flags.set(flag, on);
    }
}

fn is_ignored(name: &str) -> bool {
    let mut ignored = IGNORED.iter().flat_map(|words| words.split(' '));
    name.starts_with("x-") || name.starts_with("X-") || ignored.any(|word| word == name)
}

/// Splits at the commas that are not between double quotes.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let is_separator = move |c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    };
    list.split(is_separator).map(str::trim).filter(|option| !option.is_empty())
}

fn number(text: &str, least: usize, most: usize) -> Result<usize, String> {
    let number = text.parse().ok().filter(|n| (least..=most).contains(n));
    number.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Result<Options, String> {
        Options::parse(&[list.to_owned()], false)
    }

    #[test]
    fn what_fstab_and_remount_pass_is_accepted() {
        let list = "defaults,nofail,_netdev,x-systemd.automount,x-note=\"a,b\",user=me,,\
                    user_id=0,group_id=0,default_permissions,allow_other, nosuid,noatime";
        let options = parse(list).unwrap();
        assert_eq!(options.mount.flags, MsFlags::MS_NOSUID | MsFlags::MS_NOATIME);
        assert_eq!(options.open.atime, Atime::Never);
    }

    #[test]
    fn the_later_option_wins() {
        let options = parse("ro,noatime,buffer=1G,rw,relatime,buffer=1.5MiB").unwrap();
        assert!(!options.open.read_only);
        assert_eq!(options.open.atime, Atime::Relative);
        assert_eq!(options.open.buffer, Some(3 << 19));
    }

    #[test]
    fn access_time_options_become_one_mode_for_the_kernel() {
        for (list, flags) in [
            ("strictatime", MsFlags::MS_STRICTATIME),
            ("remount,relatime,strictatime", MsFlags::MS_STRICTATIME),
            ("noatime,strictatime,norelatime,atime", MsFlags::MS_STRICTATIME),
            ("strictatime,noatime", MsFlags::MS_NOATIME),
            ("strictatime,nodiratime,relatime", MsFlags::MS_RELATIME | MsFlags::MS_NODIRATIME),
            ("strictatime,nostrictatime", MsFlags::empty()),
            ("relatime,norelatime,nodiratime,diratime", MsFlags::empty()),
        ] {
            assert_eq!(parse(list).unwrap().mount.flags, flags, "{list}");
        }
    }

    #[test]
    fn a_label_is_kept_whole_for_the_kernel() {
        let label = "context=\"system_u:object_r:tmp_t:s0:c1,c2\"";
        assert_eq!(parse(&format!("ro,{label},nodev")).unwrap().mount.labels, [label]);
        assert!(parse("context").is_err());
    }

    #[test]
    fn a_bad_option_is_refused_by_name() {
        for bad in ["bufer=1G", "buffer", "buffer=lots", "threads=0", "ro=1", "emulate=tape"] {
            let message = parse(&format!("rw,{bad}")).err().unwrap();
            assert!(message.contains(&format!("\"{bad}\"")), "{message}");
        }
        assert!(Options::parse(&["bufer=1G".to_owned()], true).is_ok());
    }
}
