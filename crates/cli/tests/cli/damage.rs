//! scrub and fsck, and what the other commands do about damage.

use std::fs::File;
use std::io::Read;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::json;

use crate::scratch::{PROGRAM, Scratch, noise};

/// A pool in which the second page of `/hurt` has a flipped bit.
fn damaged_pool(options: &str) -> Scratch {
    let scratch = Scratch::with_pool(options);
    let fs = scratch.open();
    fs.write("/hurt", noise(3 * 4096, 1)).unwrap();
    fs.write("/whole", "whole").unwrap();
    fs.close().unwrap();
    scratch.damage(&noise(3 * 4096, 1)[4096..]);
    scratch
}

#[test]
fn scrub_repairs_from_parity_and_from_a_mirror() {
    for protection in ["parity", "mirror"] {
        let scratch = damaged_pool(&format!("--data {protection}"));
        assert_eq!(scratch.ok("pmfs scrub --json pool").json()["repaired"], 1);
        assert_eq!(scratch.ok("pmfs scrub --json pool").json()["repaired"], 0);
        scratch.ok("pmfs fsck pool; pmfs cat pool /hurt >hurt");
        assert!(scratch.read("hurt") == noise(3 * 4096, 1));
    }
}

#[test]
fn damage_is_an_alert_from_one_scrub_until_a_clean_one() {
    let scratch = damaged_pool("");
    let damaged = json!([{ "path": "/hurt", "ranges": [{ "start": 4096, "end": 8192 }] }]);
    assert_eq!(scratch.exits(3, "pmfs scrub --json pool").json()["damaged"], damaged);
    scratch.exits(3, "pmfs scrub pool").says("/hurt: bytes 4096..8192 are lost");
    scratch.exits(3, "pmfs info --check pool").says("1 damaged file");

    scratch.open().remove_file("/hurt").unwrap();
    scratch.ok("pmfs scrub pool; pmfs info --check pool");
}

#[test]
fn a_damaged_file_is_named_and_left_out_of_an_export() {
    let scratch = damaged_pool("");
    scratch.exits(1, "pmfs cat pool /hurt").says("Input/output error");
    assert_eq!(scratch.exits(1, "pmfs export --json pool out").json()["failed"][0]["path"], "hurt");
    scratch.exits(1, "pmfs export pool out.tar").says("hurt");
    assert_eq!(scratch.ok("ls out; tar tf out.tar").out, "whole\n./\n./whole\n");
}

#[test]
fn fsck_exits_as_fsck_8_prescribes() {
    let scratch = damaged_pool("--data parity");
    scratch.ok(&format!(
        "mkdir bin; ln -s '{PROGRAM}' bin/fsck.pmfs; ln -s '{PROGRAM}' bin/mkfs.pmfs"
    ));
    let before = scratch.read("pool");
    scratch.exits(4, "fsck.pmfs -n pool").says("/hurt").says("fsck -y pool");
    assert_eq!(scratch.exits(4, "fsck.pmfs -a --json pool").json()["status"], "damaged");
    assert!(scratch.read("pool") == before);

    scratch.exits(1, "fsck.pmfs -fy pool");
    scratch.exits(0, "fsck.pmfs pool");
    scratch.exits(8, "fsck.pmfs absent");
    scratch.exits(16, "fsck.pmfs -n -y pool");
    scratch.exits(16, "pmfs fsck");
    scratch.exits(0, "mkfs.pmfs -f pool; fsck.pmfs pool");
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_nowhere_else() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir in; seq 500000 >in/file");
    for (script, activity) in [
        ("pmfs import pool in", "copying"),
        ("pmfs scrub pool", "scrubbing"),
        ("pmfs fsck pool", "checking"),
        ("pmfs export pool - | wc -c", "copying"),
    ] {
        assert_eq!(scratch.ok(script).err, "");
        let shown = on_a_terminal(&scratch, script);
        assert!(shown.contains(activity), "{script} showed {shown:?}");
    }
}

/// What `script` writes to a standard error that is a terminal.
fn on_a_terminal(scratch: &Scratch, script: &str) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let mut shell = scratch.shell(script);
    shell.env("TERM", "xterm").stderr(ioctl_tiocgptpeer(&screen, flags).unwrap());
    let mut child = shell.stdout(std::process::Stdio::null()).spawn().unwrap();
    drop(shell);

    let mut shown = Vec::new();
    let _hung_up = File::from(screen).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success());
    String::from_utf8_lossy(&shown).into_owned()
}
