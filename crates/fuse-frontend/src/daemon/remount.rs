//! `-o remount`: changes a live mount, in the kernel and in its daemon.

use std::io;

use nix::errno::Errno;
use nix::mount::MsFlags;
use nix::sys::statvfs::{FsFlags, statvfs};

use super::options::Options;
use crate::control::Control;
use crate::mount::{MountPoint, explain};

pub fn remount(point: &MountPoint, options: &Options) -> io::Result<()> {
    let control = Control::open(point.path())
        .map_err(|error| explain(error, format_args!("cannot remount {point}")))?;
    if options.open.buffer.is_some() && control.info()?.buffer_size.is_none() {
        return Err(io::Error::other("a remount cannot add a buffer; unmount and mount again"));
    }
    let read_only = options.open.read_only;
    let flags = with_atime_rule(options.mount.flags, statvfs(point.path())?.flags());

    let tell_kernel = || {
        let flags = MsFlags::MS_REMOUNT | flags;
        let labels = options.mount.labels.join(",");
        nix::mount::mount(None::<&str>, point.path(), None::<&str>, flags, Some(labels.as_str()))
            .map_err(|errno| match errno {
                Errno::EBUSY => explain(
                    errno.into(),
                    format_args!("close the files that are open for writing on {point}"),
                ),
                _ => explain(errno.into(), format_args!("cannot remount {point}")),
            })
    };
    let tell_daemon = || {
        control.remount(flags).map_err(|error| match error.raw_os_error() {
            Some(libc::EROFS) => {
                explain(error, "the pool was opened read-only; unmount it and mount it again")
            }
            _ => explain(error, format_args!("cannot remount {point}")),
        })
    };
    // The pool must take writes for as long as the kernel may send them.
    if read_only {
        tell_kernel().and_then(|()| tell_daemon())
    } else {
        tell_daemon().and_then(|()| tell_kernel())
    }
}

/// Names the rule for access times, so that the kernel and the daemon come to the same one.
/// mount(8) repeats the present rule, except `strictatime`, which the mount table does not show.
fn with_atime_rule(asked: MsFlags, present: FsFlags) -> MsFlags {
    if asked.intersects(MsFlags::MS_NOATIME | MsFlags::MS_RELATIME | MsFlags::MS_STRICTATIME) {
        asked
    } else if present.intersects(FsFlags::ST_NOATIME | FsFlags::ST_RELATIME) {
        asked | MsFlags::MS_RELATIME
    } else {
        asked | MsFlags::MS_STRICTATIME
    }
}
