//! Modes, owners, times, extended attributes and ACLs.

use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::time::{Duration, UNIX_EPOCH};

use libc::{E2BIG, EEXIST, ENODATA, EOPNOTSUPP, EPERM, ERANGE};
use pmfs::{FileTimes, NoFollow, OpenOptions, Permissions, Pmfs, XattrMode};

use crate::scratch::{Scratch, errno, noise};

fn mode(fs: &Pmfs, path: &str) -> u32 {
    fs.metadata(path).unwrap().mode() & 0o7777
}

#[test]
fn new_files_take_the_owner_the_umask_and_a_set_gid_directorys_group() {
    let fs = Scratch::with(Pmfs::options().owner(1000, 100).umask(0o027));
    fs.create_dir_with_mode("/team", 0o1777).unwrap();
    assert_eq!(mode(&fs, "/team"), 0o1750);
    fs.chown("/team", None, Some(7)).unwrap();
    fs.set_permissions("/team", Permissions::from_mode(0o2775)).unwrap();
    fs.write("/mine", "").unwrap();
    fs.create_dir("/team/sub").unwrap();
    let owner = |path| fs.metadata(path).map(|found| (found.uid(), found.gid())).unwrap();
    assert_eq!((owner("/mine"), mode(&fs, "/mine")), ((1000, 100), 0o640));
    assert_eq!((owner("/team/sub"), mode(&fs, "/team/sub")), ((1000, 7), 0o2750));
}

#[test]
fn a_change_by_anyone_but_root_clears_the_set_id_bits() {
    for (uid, left) in [(1000, 0o755), (0, 0o6755)] {
        let fs = Scratch::with(Pmfs::options().owner(uid, 100));
        let file = fs.create_file("/f").unwrap();
        let after = |change: &dyn Fn() -> std::io::Result<()>| {
            file.set_permissions(Permissions::from_mode(0o6755)).unwrap();
            change().unwrap();
            mode(&fs, "/f")
        };
        assert_eq!(after(&|| file.write_all_at(b"x", 0)), left);
        assert_eq!(after(&|| file.set_len(9)), left);
        assert_eq!(after(&|| file.punch_hole(0, 1)), left);
        assert_eq!(after(&|| fs.write("/f", "y")), left);
        assert_eq!(after(&|| fs.transaction(|tx| tx.append("/f", b"z"))), left);
        assert_eq!(after(&|| fs.chown(&file, Some(5), None)), 0o755);
    }
}

#[test]
fn times_keep_their_nanoseconds_before_1970_and_after_2106() {
    let (early, late) =
        (UNIX_EPOCH - Duration::new(1 << 31, 7), UNIX_EPOCH + Duration::new(1 << 33, 999_999_999));
    let fs = Scratch::new();
    fs.write("/f", "").unwrap();
    fs.symlink("f", "/link").unwrap();
    let born = fs.metadata("/f").unwrap().created().unwrap();
    fs.set_times("/link", FileTimes::new().set_accessed(early).set_modified(late)).unwrap();
    fs.set_times(NoFollow("/link"), FileTimes::new().set_modified(early)).unwrap();

    let fs = fs.crash();
    let file = fs.metadata("/f").unwrap();
    assert_eq!(
        [file.accessed(), file.modified(), file.created()].map(Result::unwrap),
        [early, late, born]
    );
    assert_eq!(fs.symlink_metadata("/link").unwrap().modified().unwrap(), early);
    OpenOptions::new().write(true).truncate(true).open(&fs, "/f").unwrap();
    assert!(fs.metadata("/f").unwrap().modified().unwrap() < late);
}

#[test]
fn reading_changes_the_access_time_only_under_relatime() {
    for relatime in [false, true] {
        let fs = Scratch::with(Pmfs::options().relatime(relatime));
        fs.write("/f", "x").unwrap();
        fs.set_times("/f", FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
        fs.read("/f").unwrap();
        assert_eq!(fs.metadata("/f").unwrap().accessed().unwrap() > UNIX_EPOCH, relatime);
    }
}

#[test]
fn extended_attributes_are_kept_within_linuxs_limits() {
    let fs = Scratch::new();
    fs.write("/f", "").unwrap();
    fs.symlink("f", "/link").unwrap();
    fs.set_xattr("/link", "user.large", noise(1, 65536)).unwrap();
    fs.set_xattr("/f", "user.gone", "").unwrap();
    fs.set_xattr(NoFollow("/link"), "trusted.own", "1").unwrap();
    fs.remove_xattr("/f", "user.gone").unwrap();

    assert_eq!(errno(fs.set_xattr("/f", "user.larger", noise(1, 65537))), E2BIG);
    assert_eq!(errno(fs.set_xattr("/f", "user.".to_owned() + &"n".repeat(251), "")), ERANGE);
    assert_eq!(errno(fs.set_xattr("/f", "nameless", "")), EOPNOTSUPP);
    assert_eq!(errno(fs.set_xattr(NoFollow("/link"), "user.a", "")), EPERM);
    assert_eq!(errno(fs.set_xattr_with("/f", "user.large", "", XattrMode::Create)), EEXIST);
    assert_eq!(errno(fs.set_xattr_with("/f", "user.gone", "", XattrMode::Replace)), ENODATA);
    assert_eq!(errno(fs.get_xattr("/f", "user.gone")), ENODATA);

    let fs = fs.crash();
    assert_eq!(fs.list_xattrs("/f").unwrap(), ["user.large"]);
    assert!(fs.get_xattr("/f", "user.large").unwrap() == noise(1, 65536));
    assert_eq!(fs.get_xattr(NoFollow("/link"), "trusted.own").unwrap(), b"1");
}

/// The kernel's encoding of `u::OWNER,u:42:rwx,g::r-x,m::MASK,o::---`.
fn acl(owner: u16, mask: u16) -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] =
        [(1, owner, !0), (2, 7, 42), (4, 5, !0), (0x10, mask, !0), (0x20, 0, !0)];
    let encode = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    2u32.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(encode)).collect()
}

#[test]
fn a_default_acl_is_inherited_in_place_of_the_umask_and_follows_chmod() {
    let fs = Scratch::with(Pmfs::options().umask(0o077));
    fs.create_dir("/shared").unwrap();
    fs.set_xattr("/shared", "system.posix_acl_default", acl(7, 7)).unwrap();
    fs.write("/shared/f", "").unwrap();
    let access = || fs.get_xattr("/shared/f", "system.posix_acl_access").unwrap();
    assert_eq!((mode(&fs, "/shared/f"), access()), (0o660, acl(6, 6)));
    fs.set_permissions("/shared/f", Permissions::from_mode(0o440)).unwrap();
    assert_eq!(access(), acl(4, 4));
    assert_eq!(errno(fs.set_xattr("/shared/f", "system.posix_acl_access", "junk!")), libc::EINVAL);
}

#[test]
fn an_attribute_is_refused_if_linux_could_not_list_the_names_with_it() {
    let fs = Scratch::new();
    fs.write("/f", "").unwrap();
    let name = |n: usize| format!("user.{n:0250}");
    (0..256).for_each(|n| fs.set_xattr("/f", name(n), "").unwrap());
    assert_eq!(errno(fs.set_xattr("/f", "user.x", "")), libc::ENOSPC);
    fs.set_xattr("/f", name(0), "a new value").unwrap();
}
