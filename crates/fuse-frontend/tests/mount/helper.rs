//! The daemon as a helper of mount(8).

use std::fs;

use crate::rig::{Rig, errno, open_rw};

#[test]
fn it_takes_the_flags_of_mount_and_exits_with_its_statuses() {
    require!(fuse);
    let rig = Rig::formatted();
    let statuses = rig.sh("ln -s $DAEMON mount.pmfs
         try() { ./mount.pmfs \"$@\" 2>>said && echo 0 || echo $?; }
         try pool mnt -f; try pool mnt -o nonsense; try absent mnt; try pool");
    assert_eq!(statuses, "0\n1\n32\n1\n");
    assert!(!rig.is_mounted());
    let said = rig.sh("./mount.pmfs pool mnt -sn -t fuse.pmfs -o rw,nofail,nonsense,noexec 2>&1");
    assert_eq!(said, "");
    assert!(rig.sh("findmnt -no OPTIONS mnt").contains("noexec"));
}

#[test]
fn remounting_goes_read_only_and_back() {
    require!(root);
    let mut rig = Rig::mounted_with("buffer=4M");
    let remount = |options: &str| {
        rig.sh(&format!("$DAEMON pool mnt -o remount,{options},user_id=0,group_id=0 2>&1 || true"))
    };
    let file = open_rw(rig.path("file"));
    assert!(remount("ro").contains("open for writing"));
    drop(file);

    // Another test's child may hold a copy of the descriptor between its fork and its exec.
    crate::rig::wait_until("the remount succeeds", || remount("ro").is_empty());
    assert_eq!(errno(fs::write(rig.path("file"), b"no")), libc::EROFS);
    assert_eq!(remount("rw"), "");
    fs::write(rig.path("file"), b"buffered").unwrap();
    crate::rig::wait_until("the remount succeeds", || remount("ro").is_empty());

    rig.kill();
    rig.mount("ro");
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"buffered");
    assert!(rig.sh("$DAEMON pool mnt -o remount,rw 2>&1 || true").contains("mount it again"));
}

#[test]
fn an_fstab_line_mounts_once_and_remounts() {
    require!(root);
    let rig = Rig::formatted();
    let private = std::process::Command::new("unshare").args(["--mount", "true"]).status();
    require!(private.is_ok_and(|status| status.success()), "mount namespaces");
    let script = r#"
        # This namespace's copies of other tests' mounts would keep their daemons running.
        findmnt -rno TARGET -t fuse.pmfs | xargs -r -n1 umount -cil 2>/dev/null || true
        mkdir sbin
        ln -s "$DAEMON" sbin/mount.pmfs
        ln -s "$DAEMON" sbin/mount.fuse.pmfs
        mount --bind sbin /sbin
        echo "pmfs:$PWD/pool $PWD/mnt pmfs defaults,noatime,nofail,_netdev,x-systemd.automount 0 0" >fstab
        trap 'umount -l mnt' EXIT
        mount -a -T fstab
        mount -a -T fstab
        findmnt -rno SOURCE,FSTYPE mnt
        mount -o remount,ro mnt
        findmnt -rno VFS-OPTIONS mnt
        mount -T fstab -o remount,rw "$PWD/mnt"
        touch mnt/file
    "#;
    fs::write(rig.dir.path().join("script"), script).unwrap();
    let expected = format!("pmfs:{} fuse.pmfs\nro,noatime\n", rig.pool.display());
    assert_eq!(rig.sh("unshare --mount sh -eu script"), expected);
    rig.finish();
}
