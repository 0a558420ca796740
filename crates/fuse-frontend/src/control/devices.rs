//! Requests that change a pool's devices. The server opens those itself, so paths are absolute.

use std::ffi::OsString;
use std::io;

use pmfs_core::{Device, Growth, MemberName, Replacement};
use serde::{Deserialize, Serialize};

/// A path is bytes, and JSON's strings are not.
type Path = OsString;

#[derive(Serialize, Deserialize)]
pub struct Grow {
    size: Option<u64>,
    is_relative: bool,
    add: Vec<Path>,
    force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Replace {
    old: Old,
    new: Path,
    force: bool,
}

#[derive(Serialize, Deserialize)]
enum Old {
    Device(Path),
    Number(usize),
}

impl TryFrom<&Growth> for Grow {
    type Error = io::Error;

    fn try_from(growth: &Growth) -> io::Result<Self> {
        let Growth { size, is_relative, force, .. } = *growth;
        let add = growth.add.iter().map(absolute).collect::<io::Result<_>>()?;
        Ok(Self { size, is_relative, add, force })
    }
}

impl From<Grow> for Growth {
    fn from(Grow { size, is_relative, add, force }: Grow) -> Self {
        Self { size, is_relative, add: add.into_iter().map(device).collect(), force }
    }
}

impl TryFrom<&Replacement> for Replace {
    type Error = io::Error;

    fn try_from(replacement: &Replacement) -> io::Result<Self> {
        let old = match &replacement.old {
            MemberName::Device(device) => Old::Device(absolute(device)?),
            MemberName::Number(number) => Old::Number(*number),
        };
        Ok(Self { old, new: absolute(&replacement.new)?, force: replacement.force })
    }
}

impl From<Replace> for Replacement {
    fn from(Replace { old, new, force }: Replace) -> Self {
        let old = match old {
            Old::Device(path) => MemberName::Device(device(path)),
            Old::Number(number) => MemberName::Number(number),
        };
        Self { old, new: device(new), force }
    }
}

fn absolute(device: &Device) -> io::Result<Path> {
    match device {
        Device::Path(path) => Ok(std::path::absolute(path)?.into()),
        Device::Memory(_) => {
            Err(io::Error::other("another process cannot reach this one's memory"))
        }
    }
}

fn device(path: Path) -> Device {
    Device::Path(path.into())
}
