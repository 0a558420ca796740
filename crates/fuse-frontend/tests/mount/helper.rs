//! The daemon as a helper of mount(8).

use std::fs;

use crate::rig::{self, Rig, errno, open_rw};

/// Runs `script` in a mount namespace where mount(8) finds the helper, and returns its output.
fn with_helper_installed(rig: &Rig, script: &str) -> String {
    let install = r#"
        # This namespace's copies of other tests' mounts would keep their daemons running.
        findmnt -rno TARGET -t fuse.pmfs | xargs -r -n1 umount -cil 2>/dev/null || true
        mkdir sbin
        ln -s "$DAEMON" sbin/mount.pmfs
        ln -s "$DAEMON" sbin/mount.fuse.pmfs
        mount --bind sbin /sbin
        trap 'umount -l mnt 2>/dev/null || true' EXIT
    "#;
    fs::write(rig.dir.path().join("script"), [install, script].concat()).unwrap();
    rig.sh("unshare --mount sh -eu script")
}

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
    rig::wait_until("the remount succeeds", || remount("ro").is_empty());
    assert_eq!(errno(fs::write(rig.path("file"), b"no")), libc::EROFS);
    assert_eq!(remount("rw"), "");
    fs::write(rig.path("file"), b"buffered").unwrap();
    rig::wait_until("the remount succeeds", || remount("ro").is_empty());

    rig.kill();
    rig.mount("ro");
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"buffered");
    assert!(rig.sh("$DAEMON pool mnt -o remount,rw 2>&1 || true").contains("mount it again"));
}

#[test]
fn an_fstab_line_mounts_once_and_remounts() {
    require!(root);
    require!(rig::can_unshare_mounts(), "mount namespaces");
    let script = r#"
        echo "$prefix$PWD/pool $PWD/mnt pmfs defaults,noatime,nofail,_netdev,x-systemd.automount 0 0" >fstab
        mount -a -T fstab
        mount -a -T fstab
        findmnt -rno SOURCE,FSTYPE mnt
        mount -o remount,ro mnt
        findmnt -rno VFS-OPTIONS mnt
        mount -T fstab -o remount,rw "$PWD/mnt"
        touch mnt/file
    "#;
    for prefix in ["", "pmfs:"] {
        let rig = Rig::formatted();
        let expected = format!("{prefix}{} fuse.pmfs\nro,noatime\n", rig.pool.display());
        assert_eq!(with_helper_installed(&rig, &format!("prefix={prefix}{script}")), expected);
        rig.finish();
    }
}

#[test]
fn the_options_of_every_file_system_give_the_flags_that_tmpfs_gets() {
    require!(root);
    require!(rig::can_unshare_mounts(), "mount namespaces");
    let rig = Rig::formatted();
    let script = r#"
        mkdir peer
        compare() {
            mount -t tmpfs -o $1 tmpfs peer
            mount -t pmfs -o $1,wait=120 "$PWD/pool" mnt
            flags() { findmnt -rno VFS-OPTIONS,PROPAGATION $1; }
            [ "$(flags mnt)" = "$(flags peer)" ] || echo "$1: $(flags mnt), not $(flags peer)"
            umount -l mnt peer
        }
        for options in iversion noiversion silent loud mand nomand lazytime strictatime \
            nostrictatime norelatime nodiratime strictatime,nodiratime noatime,strictatime \
            strictatime,nostrictatime nosymfollow users owner nousers,noowner,nogroup shared \
            runbindable
        do compare $options; done
        mount -t pmfs -o wait=120 "$PWD/pool" mnt
        for options in strictatime relatime,nodiratime noatime,diratime,iversion; do
            mount -o remount,$options mnt
            findmnt -rno VFS-OPTIONS mnt
        done
    "#;
    assert_eq!(with_helper_installed(&rig, script), "rw\nrw,nodiratime,relatime\nrw,noatime\n");
}

#[test]
fn it_mounts_in_the_namespace_that_it_is_given() {
    require!(root);
    require!(rig::can_unshare_mounts(), "mount namespaces");
    let rig = Rig::formatted();
    let script = r#"
        unshare --mount sh -euc '
            for mount in "mount -t pmfs" /sbin/mount.pmfs; do
                $mount "$PWD/pool" "$PWD/mnt" -o wait=120 -N $PPID
                findmnt mnt || echo "not here"
                findmnt -N $PPID -rno FSTYPE "$PWD/mnt"
                umount -N $PPID -l "$PWD/mnt"
            done'
        /sbin/mount.pmfs pool mnt -N /dev/null 2>&1 || echo $?
    "#;
    let said = with_helper_installed(&rig, script);
    let refusal = said.strip_prefix(&"not here\nfuse.pmfs\n".repeat(2)).expect(&said);
    assert!(refusal.contains("mount namespace /dev/null") && refusal.ends_with("32\n"), "{said}");
}

#[test]
fn a_security_label_that_the_kernel_cannot_apply_is_refused_even_when_sloppy() {
    require!(root);
    let modules = fs::read_to_string("/proc/filesystems").unwrap();
    let has_labels = modules.contains("selinuxfs") || modules.contains("smackfs");
    require!(!has_labels, "a kernel with neither SELinux nor Smack");
    let mut rig = Rig::formatted();
    rig.sh("ln -s $DAEMON mount.pmfs");
    let attempt = |rig: &Rig, options: &str| {
        rig.sh(&format!("./mount.pmfs pool mnt -s -o '{options}' 2>&1 || echo $?"))
    };
    for name in ["context", "fscontext", "defcontext", "rootcontext"] {
        let said = attempt(&rig, &format!("{name}=\"system_u:object_r:tmp_t:s0:c1,c2\""));
        assert!(
            said.contains(name) && said.contains("SELinux") && said.ends_with("32\n"),
            "{said}"
        );
    }
    assert!(attempt(&rig, "smackfsroot=*").contains("Smack"));
    assert!(!rig.is_mounted());
    rig.mount("defaults");
    assert!(attempt(&rig, "remount,context=system_u:object_r:tmp_t:s0").contains("SELinux"));
}
