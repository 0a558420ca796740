//! Where the preloaded library is. This program carries it, and writes it out if need be.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pmfs_core::Escaped;
use pmfs_link::LIBRARY;
use twox_hash::XxHash3_64;

/// Where a package puts it, from the prefix.
const INSTALLED: &str = "lib/pmfs/libpmfs-preload.so";

pub fn find() -> Result<PathBuf> {
    ensure!(!LIBRARY.is_empty(), "pmfs run needs glibc, on x86-64 or AArch64");
    let is_it = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| bytes == LIBRARY);
    let program = std::env::current_exe().unwrap_or_default();
    let installed = program.ancestors().nth(2).map(|prefix| prefix.join(INSTALLED)).filter(is_it);
    let path = installed.map_or_else(cached, Ok)?;
    let shown = Escaped(path.as_os_str().as_bytes());
    ensure!(
        !path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)),
        "LD_PRELOAD cannot name {shown}, which has a space or a colon; set XDG_CACHE_HOME to another directory"
    );
    if !is_it(&path) {
        write_out(&path).with_context(|| {
            format!("cannot write {shown}; set XDG_CACHE_HOME to another directory")
        })?;
    }
    Ok(path)
}

/// Root's children may become other users, who cannot read its home. Each version has its own name,
/// since programs that are running start children with theirs.
fn cached() -> Result<PathBuf> {
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let usual = || match rustix::process::geteuid().is_root() {
        true => Some("/var/cache".into()),
        false => Some(std::env::home_dir()?.join(".cache")),
    };
    let cache = chosen.or_else(usual).context("there is no home directory; set XDG_CACHE_HOME")?;
    Ok(cache.join(format!("pmfs/libpmfs-preload-{:016x}.so", XxHash3_64::oneshot(LIBRARY))))
}

/// It appears whole, and anyone can read it, whatever the umask.
fn write_out(path: &Path) -> Result<()> {
    let dir = path.parent().context("it has no directory")?;
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(LIBRARY)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}
