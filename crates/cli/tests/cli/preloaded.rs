//! `pmfs run`.

use std::thread;
use std::time::{Duration, Instant};

use pmfs::Pmfs;

use crate::routes::hash;
use crate::scratch::Scratch;
use crate::served::{Puppet, program, with_served_pool};

const MIB: usize = 1 << 20;

/// Each case runs on tmpfs first, which shows that it expects the right thing.
#[test]
fn descriptors_behave_as_they_do_without_it() {
    with_served_pool(|scratch, _| {
        let habits = program(scratch, "habits").display().to_string();
        let cases = scratch.ok(&format!("'{habits}'")).out;
        assert!(cases.lines().count() > 10);
        for case in cases.lines() {
            scratch.ok(&format!("mkdir {case}; cd {case}; '{habits}' {case}"));
            let run =
                format!("mkdir mnt/{case}; cd mnt/{case}; pmfs run --stats -- '{habits}' {case}");
            let stats = scratch.ok(&run).says("writes: ").err.clone();
            assert!(!stats.contains("writes: 0 "), "{case}: {stats}");
        }
    });
}

#[test]
fn the_status_is_the_programs() {
    let scratch = Scratch::new();
    for options in ["", "--stats"] {
        scratch.exits(3, &format!("pmfs run {options} -- sh -c 'exit 3'"));
        scratch.exits(127, &format!("pmfs run {options} -- nonesuch")).says("cannot run nonesuch");
        scratch.exits(126, &format!("pmfs run {options} -- /"));
    }
    scratch.exits(143, "pmfs run --stats -- sh -c 'kill $$'").says("no read, write or sync");
}

#[test]
fn the_library_works_from_the_environment_alone() {
    with_served_pool(|scratch, fs| {
        fs.write("/file", b"").unwrap();
        let preload = "env LD_PRELOAD=$(pmfs run --print-library)";
        let command = format!("{preload} '{}' mnt/file", program(scratch, "puppet").display());
        let mut puppet = Puppet::start(scratch, &command);
        assert_eq!(puppet.ask("write 0 3 7"), "3");
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", puppet.child.id())).unwrap();
        assert!(maps.contains("pmfs-channel"));
        assert_eq!(fs.read("/file").unwrap(), [7; 3]);
    });
}

#[test]
fn a_full_pool_is_reported_by_the_kernel_and_moves_no_offset() {
    with_served_pool(|scratch, fs| {
        let filled = scratch.exits(1, "pmfs run --stats -- dd if=/dev/zero of=mnt/file bs=1M");
        let size = fs.metadata("/file").unwrap().len();
        filled.says("No space left").says("left for the kernel").says(&format!("\n{size} bytes"));
        scratch.ok("rm mnt/file");
    });
}

fn mapper(scratch: &Scratch) -> Puppet {
    let command = format!("pmfs run -- '{}' mnt/file", program(scratch, "puppet").display());
    let mut puppet = Puppet::start(scratch, &command);
    assert_eq!(puppet.ask(&format!("map-sync 0 {}", 4 * MIB)), "0", "it lies on huge pages");
    puppet
}

fn wait_until_writable(fs: &Pmfs) {
    let start = Instant::now();
    while fs.write("/file", b"free").is_err() {
        assert!(start.elapsed() < Duration::from_secs(60), "the range never came back");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn map_sync_maps_the_medium_for_several_processes() {
    with_served_pool(|scratch, fs| {
        fs.write("/file", vec![1; 4 * MIB]).unwrap();
        let (mut first, mut second) = (mapper(scratch), mapper(scratch));
        first.ask("store 5000 100 9");
        assert_eq!(second.ask("load 5000 100"), hash(&[9; 100]));
        assert_eq!(second.ask(&format!("msync 0 {MIB}")), "0");
        assert_eq!(scratch.read("mnt/file")[5000..5100], [9; 100]);

        assert_eq!(first.ask("write 0 1 2"), (-libc::EBUSY).to_string());
        let holder = format!("pid {} (puppet)", first.child.id());
        scratch.ok("pmfs info mnt").says(&holder);
        scratch.exits(1, "pmfs snapshot create mnt now").says("(puppet) has inode");

        // A map outlasts its descriptor.
        assert_eq!(first.ask("close"), "0");
        drop(second);
        thread::sleep(Duration::from_millis(300));
        assert_eq!(fs.write("/file", b"").unwrap_err().raw_os_error(), Some(libc::EBUSY));
        first.ask("store 0 10 8");
        assert_eq!(first.ask(&format!("unmap 0 {}", 4 * MIB)), "0");
        scratch.ok("pmfs snapshot create mnt now; pmfs scrub mnt");
        assert_eq!(scratch.read("mnt/.snapshots/now/file")[9..11], [8, 1]);
    });
}

#[test]
fn the_map_of_a_killed_process_comes_back() {
    with_served_pool(|scratch, fs| {
        fs.write("/file", vec![1; 4 * MIB]).unwrap();
        let mut puppet = mapper(scratch);
        puppet.ask("store 0 100 9");
        drop(puppet);
        wait_until_writable(fs);
    });
}
