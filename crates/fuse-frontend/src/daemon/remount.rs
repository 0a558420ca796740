//! `-o remount`: changes a live mount, in the kernel and in its daemon.

use std::io;

use nix::errno::Errno;
use nix::mount::MsFlags;
use pmfs_core::Atime;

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
    let relatime = options.open.atime == Atime::Relative;

    let tell_kernel = || {
        // Without a word on access times, the kernel would keep the old setting.
        let atime = if relatime { MsFlags::MS_RELATIME } else { MsFlags::empty() };
        let flags = MsFlags::MS_REMOUNT | options.mount.flags | atime;
        nix::mount::mount(None::<&str>, point.path(), None::<&str>, flags, None::<&str>).map_err(
            |errno| match errno {
                Errno::EBUSY => explain(
                    errno.into(),
                    format_args!("close the files that are open for writing on {point}"),
                ),
                _ => explain(errno.into(), format_args!("cannot remount {point}")),
            },
        )
    };
    let tell_daemon = || {
        control.remount(read_only, relatime).map_err(|error| match error.raw_os_error() {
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
