//! Scripts that must print the same on pmfs as on ext4.

use std::process::Command;

use crate::rig::{Rig, has_program, report_skip};

/// `nobody COMMAND` is outside group 42, and `member COMMAND` inside it.
/// `touched FILE COMMAND` tells whether the command changed the file's access time.
const PRELUDE: &str = r#"
    nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
    member() { setpriv --reuid 65534 --regid 65534 --groups 42 "$@"; }
    touched() {
        file=$1; shift; before=$(stat -c %x $file); sleep 0.02; "$@" >/dev/null
        [ "$(stat -c %x $file)" = "$before" ] && printf 'no ' || printf 'yes '
    }
    python() { python3 -c "import os; $1"; }
"#;

macro_rules! require_tools {
    () => {
        require!(root);
        for tool in ["python3", "setpriv", "setcap"] {
            require!(has_program(tool), tool);
        }
    };
}

/// Runs the script in the root of each file system. `remount OPTIONS` changes the mount.
#[track_caller]
fn on_both(options: &str, script: &str, expected: &str) {
    let rig = Rig::mounted_with(options);
    let remount = "remount() { $DAEMON ../pool $PWD -o remount,$1; }";
    assert_eq!(rig.sh(&format!("{PRELUDE}\n{remount}\ncd mnt\n{script}")), expected, "on pmfs");

    // In a namespace of its own, so that it is unmounted whatever happens.
    let mount = format!(
        "findmnt -rno TARGET -t fuse.pmfs | xargs -r -n1 umount -cil 2>/dev/null || true
         mkdir ext4; mkfs.ext4 -q -I 256 image 16M >/dev/null
         mount -o loop,{options} image ext4; echo mounted"
    );
    let remount = "remount() { mount -o remount,$1 $PWD; }";
    let script = format!("{mount}\n{PRELUDE}\n{remount}\ncd ext4\n{script}");
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "sh", "-euc", &script]).current_dir(&rig.dir);
    let output = shell.output().map(|output| output.stdout).unwrap_or_default();
    match String::from_utf8_lossy(&output).strip_prefix("mounted\n") {
        Some(printed) => assert_eq!(printed, expected, "on ext4"),
        None => report_skip("a loop device, for its comparison with ext4"),
    }
    rig.finish();
}

#[test]
fn set_gid_without_execute_survives_only_changes_by_the_group_and_root() {
    require_tools!();
    let script = r#"
        for change in 'dd if=/dev/zero of=f bs=1 count=1 conv=notrunc status=none' \
            'dd if=/dev/zero of=f bs=4k count=1 conv=notrunc oflag=direct status=none' \
            'truncate -s 1 f' 'dd if=/dev/null of=f status=none' 'fallocate -l 8k f' \
            'fallocate -p -l 4k f' 'chgrp 65534 f'
        do
            for user in nobody member env; do
                echo text >f; chown 65534:42 f; chmod 2666 f
                $user $change; stat --printf '%a ' f
            done
            echo
        done"#;
    on_both("relatime", script, &"666 2666 2666 \n".repeat(7));
}

#[test]
fn root_keeps_set_uid_when_it_changes_a_file_with_capabilities() {
    require_tools!();
    let script = r#"
        append() { echo more >>f; }
        for change in append 'fallocate -l 8k f' 'truncate -s 1 f' \
            'dd if=/dev/zero of=f bs=4k count=1 conv=notrunc oflag=direct status=none' \
            'nobody fallocate -l 8k f' 'chown : f' 'chown 0 f' \
            'setpriv --bounding-set -fsetid fallocate -l 8k f'
        do
            echo text >f; chmod 4777 f; setcap cap_net_raw+p f
            $change; echo $(stat -c %a f) $(getcap f)
        done"#;
    on_both("relatime", script, "4777\n4777\n4777\n4777\n777\n777\n777\n777\n");
}

/// Reads a file twice, a file twice through one descriptor, and a directory twice.
const READS: &str = r#"
    reads() {
        rm -rf f d; seq 5000 >f; mkdir d; touch -a -d @1000 f d; sync
        touched f dd if=f status=none; touched f dd if=f status=none
        exec 3<f; head -c 1 <&3 >/dev/null; touched f head -c 1 <&3; exec 3<&-
        touched d ls d; touched d ls d; echo
    }
"#;
const STRICT: &str = "yes yes yes yes yes \n";
const NEVER: &str = "no no no no no \n";

#[test]
fn strictatime_records_every_read() {
    require_tools!();
    let script = format!("{READS} reads; ln -s f l; touched l readlink l; touched l readlink l");
    on_both("strictatime", &script, &format!("{STRICT}yes yes "));
}

/// The kernel's cache is empty, as far as `f` goes, when it is first read.
const UNCACHED: &str = "seq 5000 | dd of=f bs=4k iflag=fullblock oflag=direct status=none";

#[test]
fn nodiratime_spares_only_directories() {
    require_tools!();
    let script = format!("{UNCACHED}; mkdir d; touched f dd if=f status=none; touched d ls d");
    on_both("nodiratime", &script, "yes no ");
}

#[test]
fn a_remount_changes_the_rule_for_access_times() {
    require_tools!();
    let script = format!(
        "{READS} reads; remount strictatime; reads; remount strictatime,nodiratime; reads
         remount nostrictatime,noatime; reads
         remount atime,diratime,relatime; rm -r f d; {UNCACHED}; mkdir d
         touched f dd if=f status=none; touched f dd if=f status=none; touched d ls d; touched d ls d"
    );
    let expected = format!("{NEVER}{STRICT}yes yes yes no no \n{NEVER}yes no yes no ");
    on_both("noatime", &script, &expected);
}

#[test]
fn o_noatime_leaves_the_access_time_to_the_next_reader() {
    require_tools!();
    let script = format!(
        r#"{UNCACHED}; mkdir d; seq 5000 >source
        touched f dd if=f iflag=noatime status=none
        touched f dd if=f status=none
        touched d python 'os.listdir(os.open("d", os.O_NOATIME))'
        touched d ls d
        copy='os.copy_file_range(os.open("source", flags), os.open("f", os.O_WRONLY), 9999)'
        touched source python "flags = os.O_NOATIME; $copy"
        touched source python "flags = 0; $copy""#
    );
    for options in ["relatime", "strictatime"] {
        on_both(options, &script, "no yes no yes no yes ");
    }
}
