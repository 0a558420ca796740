//! Attaches the adapter to a mount point: directly for root, through fusermount3 for others.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use fuser::{Config, MountOption, Session, SessionACL};
use nix::mount::{MntFlags, MsFlags};
use nix::unistd::{getegid, geteuid};

use super::table::FS_TYPE;
use super::{MountPoint, Settings, explain};
use crate::adapter::Adapter;

pub fn attach(
    adapter: Adapter,
    point: &MountPoint,
    settings: &Settings,
) -> io::Result<Session<Adapter>> {
    let device = File::options().read(true).write(true).open("/dev/fuse").map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "mount as root, or have its mode set to 666",
            _ => "run \"modprobe fuse\", or pass the device to the container",
        };
        explain(error, format_args!("cannot open /dev/fuse ({remedy})"))
    })?;
    let mut config = Config::default();
    config.n_threads = Some(settings.threads);
    config.acl = if settings.allow_other { SessionACL::All } else { SessionACL::Owner };

    if geteuid().is_root() {
        attach_directly(adapter, device, point, settings, config)
    } else {
        config.mount_options = fusermount_options(settings);
        Session::new(adapter, point.path(), &config)
    }
    .map_err(|error| explain(error, format_args!("cannot mount on {point}")))
}

/// Left to fuser, root's mount would have the type `fuse`.
fn attach_directly(
    adapter: Adapter,
    device: File,
    point: &MountPoint,
    settings: &Settings,
    config: Config,
) -> io::Result<Session<Adapter>> {
    let mut data = format!(
        "fd={},rootmode=40000,user_id=0,group_id={},default_permissions{}",
        device.as_raw_fd(),
        getegid(),
        if settings.allow_other { ",allow_other" } else { "" },
    );
    data.extend(settings.labels.iter().flat_map(|label| [",", label]));
    let source = Some(settings.source.as_os_str());
    nix::mount::mount(source, point.path(), Some(FS_TYPE), settings.flags, Some(data.as_str()))?;
    // The kernel keeps other users out, so fuser need not.
    Session::from_fd(adapter, device.into(), SessionACL::All, config).inspect_err(|_| {
        let _ = point.detach(MntFlags::empty());
    })
}

/// fusermount3 adds `nosuid` and `nodev` by itself.
fn fusermount_options(settings: &Settings) -> Vec<MountOption> {
    let mut options = vec![
        MountOption::FSName(settings.source.to_string_lossy().into_owned()),
        MountOption::Subtype("pmfs".into()),
        MountOption::DefaultPermissions,
    ];
    let flags = [
        (MsFlags::MS_RDONLY, MountOption::RO),
        (MsFlags::MS_NOEXEC, MountOption::NoExec),
        (MsFlags::MS_NOATIME, MountOption::NoAtime),
        (MsFlags::MS_SYNCHRONOUS, MountOption::Sync),
        (MsFlags::MS_DIRSYNC, MountOption::DirSync),
    ];
    let set = flags.into_iter().filter(|(flag, _)| settings.flags.contains(*flag));
    options.extend(set.map(|(_, option)| option));
    options.extend(settings.labels.iter().cloned().map(MountOption::CUSTOM));
    options
}
