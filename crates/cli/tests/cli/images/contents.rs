//! What the images hold: each step that wrote them, and beside it what must be read back.

use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pmfs::{FileTimes, Pmfs};

use super::State;
use crate::tree::ACL;

const PAGE: usize = 4096;
const PETABYTE: u64 = 1 << 50;
const LARGE: usize = 300 * PAGE + 77;
const SPECIAL_FILES: [(&str, u32, u64); 4] = [
    ("/fifo", libc::S_IFIFO, 0),
    ("/socket", libc::S_IFSOCK, 0),
    ("/char", libc::S_IFCHR, 0x103),
    ("/block", libc::S_IFBLK, 0x801),
];

/// Compresses well, yet differs from page to page.
fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 7 + at / PAGE + seed) as u8).collect()
}

fn odd_name() -> &'static Path {
    Path::new(std::ffi::OsStr::from_bytes(b"/odd \xff\n"))
}

fn long_ago() -> SystemTime {
    UNIX_EPOCH - Duration::new(1_000_000_000, 5)
}

fn far_ahead() -> SystemTime {
    UNIX_EPOCH + Duration::new(10_000_000_000, 999_999_999)
}

fn open_to_write(fs: &Pmfs, path: &str) -> io::Result<pmfs::File> {
    pmfs::File::options().write(true).open(fs, path)
}

pub fn write_before_rollback(fs: &Pmfs) -> io::Result<()> {
    fs.write("/large", pattern(LARGE, 0))?;
    fs.write("/removed-later", "in the first snapshot")?;
    fs.create_snapshot("first")?;
    fs.write("/rolled-back", "never seen again")?;
    open_to_write(fs, "/large")?.write_all_at(&pattern(PAGE, 99), 0)
}

pub fn write_after_rollback(fs: &Pmfs) -> io::Result<()> {
    fs.remove_file("/removed-later")?;
    fs.copy("/large", "/reflink")?;
    fs.create_snapshot("deleted")?;
    let large = open_to_write(fs, "/large")?;
    large.write_all_at(b"inline", 10)?;
    large.punch_hole(PAGE as u64, 2 * PAGE as u64)?;
    fs.create_snapshot("second")?;
    fs.delete_snapshot("deleted")?;
    large.set_len(5 * PAGE as u64 + 1)?;

    fs.create_file("/sparse")?.write_all_at(b"far", PETABYTE)?;
    fs.create_file("/reserved")?.allocate(0, 4 * PAGE as u64)?;
    let cleaned = fs.create_file("/cleaned")?;
    (0..300).try_for_each(|round| cleaned.write_all_at(&pattern(100, round), 0))?;
    fs.core().clean_log(cleaned.node())?;
    let batch = [(0, &b"one"[..]), (PAGE as u64, &pattern(PAGE, 3))];
    fs.core().write_batch(fs.create_file("/batch")?.node(), &batch, Some(3 * PAGE as u64))?;

    fs.create_dir("/many")?;
    (0..200).try_for_each(|number| fs.write(format!("/many/{number}"), number.to_string()))?;
    fs.exchange("/many/0", "/many/1")?;
    fs.rename("/many/2", "/many/3")?;
    fs.rename_whiteout("/many/4", odd_name())?;
    fs.create_dir("/moved")?;
    fs.rename("/moved", "/many/moved")?;
    fs.hard_link("/many/5", "/hard-link")?;
    fs.symlink("t".repeat(4095), format!("/{}", "n".repeat(255)))?;
    SPECIAL_FILES
        .iter()
        .try_for_each(|&(path, kind, device)| fs.mknod(path, kind | 0o600, device))?;

    fs.write("/attributes", "")?;
    fs.set_xattr("/attributes", "user.large", pattern(65536, 4))?;
    fs.set_xattr("/attributes", "user.removed", "x")?;
    fs.remove_xattr("/attributes", "user.removed")?;
    fs.set_xattr("/many", "system.posix_acl_default", ACL)?;
    fs.chown("/attributes", Some(4_000_000_000), Some(7))?;
    fs.set_permissions("/attributes", Permissions::from_mode(0o6751))?;
    fs.set_times("/attributes", FileTimes::new().set_accessed(far_ahead()).set_modified(long_ago()))
}

pub fn verify(fs: &Pmfs) -> io::Result<()> {
    let snapshots: Vec<_> = fs.core().snapshots().into_iter().map(|s| s.name).collect();
    assert_eq!(snapshots, [&b"first"[..], b"second"]);
    assert_eq!(fs.read("/.snapshots/first/removed-later")?, b"in the first snapshot");
    for gone in ["/removed-later", "/rolled-back", "/.snapshots/second/rolled-back", "/many/2"] {
        assert!(!fs.exists(gone)?, "{gone}");
    }
    let mut large = pattern(LARGE, 0);
    assert!(fs.read("/.snapshots/first/large")? == large && fs.read("/reflink")? == large);
    large[10..16].copy_from_slice(b"inline");
    large[PAGE..3 * PAGE].fill(0);
    assert!(fs.read("/.snapshots/second/large")? == large);
    assert!(fs.read("/large")? == large[..5 * PAGE + 1]);

    let (sparse, mut far) = (fs.open_file("/sparse")?, [0; 3]);
    sparse.read_exact_at(&mut far, PETABYTE)?;
    assert_eq!((&far, sparse.next_data(0)?), (b"far", PETABYTE));
    assert_eq!(
        (fs.read("/reserved")?, fs.metadata("/reserved")?.blocks()),
        (vec![0; 4 * PAGE], 32)
    );
    assert_eq!(fs.read("/cleaned")?, pattern(100, 299));
    let batch = [&b"one"[..], &[0; PAGE - 3], &pattern(PAGE, 3), &[0; PAGE]].concat();
    assert!(fs.read("/batch")? == batch);

    assert_eq!(fs.read_dir("/many")?.count(), 200);
    for (name, number) in [(0, 1), (1, 0), (3, 2)].into_iter().chain((5..200).map(|n| (n, n))) {
        assert_eq!(fs.read_to_string(format!("/many/{name}"))?, number.to_string());
    }
    assert_eq!(fs.read(odd_name())?, b"4");
    assert_eq!(fs.metadata("/many/4")?.mode() & libc::S_IFMT, libc::S_IFCHR);
    assert_eq!(fs.canonicalize("/many/moved/../5")?, Path::new("/many/5"));
    let link = fs.metadata("/hard-link")?;
    assert_eq!((link.ino(), link.nlink()), (fs.metadata("/many/5")?.ino(), 2));
    assert_eq!(fs.read_link(format!("/{}", "n".repeat(255)))?, Path::new(&"t".repeat(4095)));
    for (path, kind, device) in SPECIAL_FILES {
        let special = fs.metadata(path)?;
        assert_eq!((special.mode(), special.rdev()), (kind | 0o600, device));
    }

    let stat = fs.metadata("/attributes")?;
    assert_eq!((stat.uid(), stat.gid(), stat.mode() & 0o7777), (4_000_000_000, 7, 0o6751));
    assert_eq!((stat.accessed()?, stat.modified()?), (far_ahead(), long_ago()));
    assert_eq!(fs.list_xattrs("/attributes")?, ["user.large"]);
    assert!(fs.get_xattr("/attributes", "user.large")? == pattern(65536, 4));
    assert_eq!(fs.get_xattr("/many", "system.posix_acl_default")?, ACL);
    Ok(())
}

/// Calls `arm_crash` just before a transaction, with a file mapped and another open but unlinked.
pub fn write_last_steps(fs: &Pmfs, arm_crash: impl FnOnce()) -> io::Result<()> {
    let orphan = fs.create_file("/orphan")?;
    orphan.write_all_at(&pattern(2 * PAGE, 5), 0)?;
    fs.remove_file("/orphan")?;
    let mapped = fs.create_file("/mapped")?;
    mapped.set_len(2 * PAGE as u64)?;
    let mut map = mapped.map_mut(0, 2 * PAGE as u64)?;
    map.write_persist(0, &pattern(2 * PAGE, 6))?;

    let transfer = |from: &str, to: &str| {
        fs.transaction(|tx| tx.write("/account-a", from).and_then(|()| tx.write("/account-b", to)))
    };
    transfer("100", "0")?;
    arm_crash();
    transfer("60", "40")
}

pub fn verify_last_steps(fs: &Pmfs, state: State) -> io::Result<()> {
    assert!(!fs.exists("/orphan")?);
    assert!(fs.read("/mapped")? == pattern(2 * PAGE, 6));
    let accounts = [fs.read_to_string("/account-a")?, fs.read_to_string("/account-b")?];
    assert_eq!(accounts, if state == State::Clean { ["60", "40"] } else { ["100", "0"] });
    Ok(())
}
