//! One pool, reached at once from within, by a connection, by the preloaded library and by the mount.

use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;
use std::time::Duration;

use pmfs::Pmfs;
use rustix::process::{Pid, Signal, kill_process};

use crate::scratch::Scratch;
use crate::served::{Puppet, program, with_served_pool};

/// As `puppet.c` has it.
pub fn hash(bytes: &[u8]) -> String {
    let add = |sum: u32, &byte: &u8| sum.wrapping_mul(31).wrapping_add(byte.into());
    bytes.iter().fold(bytes.len() as u32, add).to_string()
}

fn puppet(scratch: &Scratch, wrapper: &str, file: &str) -> Puppet {
    Puppet::start(scratch, &format!("{wrapper} '{}' {file}", program(scratch, "puppet").display()))
}

enum Route {
    Library { file: pmfs::File, appender: pmfs::File },
    Program(Puppet),
}

impl Route {
    fn through(fs: &Pmfs) -> Route {
        let file = pmfs::File::options().read(true).write(true).open(fs, "/file").unwrap();
        Route::Library {
            file,
            appender: pmfs::File::options().append(true).open(fs, "/file").unwrap(),
        }
    }

    fn ask(&mut self, verb: &str, at: usize, len: usize, byte: u8) -> String {
        let (file, appender) = match self {
            Route::Library { file, appender } => (file, appender),
            Route::Program(puppet) => return puppet.ask(&format!("{verb} {at} {len} {byte}")),
        };
        let mut bytes = vec![byte; len];
        match verb {
            "write" => file.write_at(&bytes, at as u64).unwrap().to_string(),
            "append" => appender.write(&bytes).unwrap().to_string(),
            "truncate" => file.set_len(at as u64).map(|()| "0".into()).unwrap(),
            "sync" => file.sync_all().map(|()| "0".into()).unwrap(),
            "size" => file.metadata().unwrap().len().to_string(),
            _ => file.read_at(&mut bytes, at as u64).map(|len| hash(&bytes[..len])).unwrap(),
        }
    }
}

#[test]
fn every_route_sees_at_once_what_another_has_written() {
    const LONGEST: usize = 60_000;
    with_served_pool(|scratch, fs| {
        fs.write("/file", b"").unwrap();
        let connected = Pmfs::connect(scratch.path("mnt")).unwrap();
        let mut mapper = puppet(scratch, "", "mnt/file");
        mapper.ask(&format!("map 0 {}", 100 * LONGEST));
        let programs =
            ["pmfs run --", ""].map(|how| Route::Program(puppet(scratch, how, "mnt/file")));
        let mut routes: Vec<_> =
            [fs, &connected].map(Route::through).into_iter().chain(programs).collect();

        let (mut model, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        for step in 0..20_000 {
            let (which, verb) = (random.usize(..4), random.usize(..16));
            let (at, byte) = (random.usize(..LONGEST), random.u8(1..));
            let most = [100, 5000, 20_000][random.usize(..3)];
            let len = random.usize(1..most);
            let within = at.min(model.len())..(at + len).min(model.len());
            let mut ask = |verb| routes[which].ask(verb, at, len, byte);
            let (found, expected) = match verb {
                0..=3 => {
                    model.resize(model.len().max(at + len), 0);
                    model[at..at + len].fill(byte);
                    (ask("write"), len.to_string())
                }
                4 => {
                    model.resize(model.len() + len, byte);
                    (ask("append"), len.to_string())
                }
                5 => {
                    model.resize(at, 0);
                    (ask("truncate"), "0".into())
                }
                6 => (ask("size"), model.len().to_string()),
                7 => (ask("sync"), "0".into()),
                8 => {
                    // A store is seen by the other routes once it has been written back.
                    model[within.clone()].fill(byte);
                    mapper.ask(&format!("store {} {} {byte}", within.start, within.len()));
                    (mapper.ask("sync"), "0".into())
                }
                9 | 10 => {
                    let loaded = mapper.ask(&format!("load {} {}", within.start, within.len()));
                    (loaded, hash(&model[within]))
                }
                11 => (ask("read-direct"), hash(&model[within])),
                _ => (ask("read"), hash(&model[within])),
            };
            assert_eq!(found, expected, "step {step}: verb {verb} by route {which}, {at}+{len}");
        }
    });
}

#[test]
fn the_mount_sees_names_and_times_at_once() {
    with_served_pool(|scratch, fs| {
        let connected = Pmfs::connect(scratch.path("mnt")).unwrap();
        let seen = |name: &str| std::fs::metadata(scratch.path("mnt").join(name)).ok();
        let listed = || std::fs::read_dir(scratch.path("mnt")).unwrap().count();
        for fs in [fs, &connected].repeat(50) {
            assert!(seen("a").is_none() && seen("b").is_none() && listed() == 0);
            fs.write("/a", b"1").unwrap();
            assert!(seen("a").is_some() && listed() == 1);
            fs.create_file("/a").unwrap().write_all(b"22").unwrap();
            let (mounted, own) = (seen("a").unwrap(), fs.metadata("/a").unwrap());
            assert_eq!((mounted.size(), mounted.modified().ok()), (2, own.modified().ok()));
            fs.transaction(|transaction| transaction.rename("/a", "/b")).unwrap();
            assert!(seen("a").is_none() && seen("b").is_some());
            assert_eq!(
                seen("").unwrap().modified().ok(),
                fs.metadata("/").unwrap().modified().ok()
            );
            fs.remove_file("/b").unwrap();
        }
    });
}

#[test]
fn writing_a_mapped_page_back_never_undoes_another_routes_write() {
    with_served_pool(|scratch, fs| {
        fs.write("/file", [0; 4096]).unwrap();
        let connected = Pmfs::connect(scratch.path("mnt")).unwrap();
        let mut mapper = puppet(scratch, "", "mnt/file");
        mapper.ask("map 0 4096");
        let programs = [Route::Program(puppet(scratch, "pmfs run --", "mnt/file"))];
        let mut routes: Vec<_> =
            [fs, &connected].map(Route::through).into_iter().chain(programs).collect();
        thread::scope(|scope| {
            let stores = scope.spawn(|| {
                for round in 1..=1500 {
                    mapper.ask(&format!("store 0 100 {}", round % 256));
                    assert!(round % 3 != 0 || mapper.ask("sync") == "0");
                }
            });
            for round in (0..).take_while(|_| !stores.is_finished()) {
                routes[round % 3].ask("write", 1000, 100, round as u8);
                assert_eq!(routes[0].ask("read", 1000, 100, 0), hash(&[round as u8; 100]));
            }
        });
        assert_eq!(fs.read("/file").unwrap()[..100], [(1500 % 256) as u8; 100]);
    });
}

const FLOOD_LEN: usize = 100_000;

fn record(number: u64) -> Vec<u8> {
    [&number.to_ne_bytes()[..], &[number as u8; FLOOD_LEN - 8]].concat()
}

/// As "flood" in `puppet.c`, but in transactions that also keep a copy.
#[test]
#[ignore = "it is the client of the next test"]
fn flooding_client() {
    let Ok(name) = std::env::var("FLOODED") else { return };
    let fs = Pmfs::connect("mnt").unwrap();
    let _unnamed = fs.create_unnamed("/").unwrap();
    for number in 1.. {
        let write_both = |transaction: &pmfs::Transaction<'_>| {
            transaction.write_all_at(&*name, &record(number), 0)?;
            transaction.write(format!("{name}.copy"), record(number))
        };
        while let Err(error) = fs.transaction(write_both) {
            assert_eq!(error.raw_os_error(), Some(libc::ETIMEDOUT));
        }
        writeln!(std::io::stdout(), "{number}").unwrap();
    }
}

#[test]
fn clients_that_are_killed_or_stopped_lose_nothing_and_harm_nobody() {
    with_served_pool(|scratch, fs| {
        let (myself, flooder) = (std::env::current_exe().unwrap(), program(scratch, "puppet"));
        let free_inodes = || fs.core().settle().map(|()| fs.space().free_inodes).unwrap();
        let used_at_first = fs.space().inodes - free_inodes();
        let torment = |seed: u64| {
            let (name, mut random) = (format!("file{seed}"), fastrand::Rng::with_seed(seed));
            let connects = seed.is_multiple_of(2);
            for _ in 0..12 {
                fs.write(&name, b"").unwrap();
                let mut client = Puppet::start(
                    scratch,
                    &match connects {
                        true => {
                            format!("env FLOODED={name} {myself:?} --ignored -q flooding_client")
                        }
                        false => {
                            format!("pmfs run -- {flooder:?} mnt/{name} <<<'flood 0 {FLOOD_LEN}'")
                        }
                    },
                );
                while client.line().unwrap() != "1" {}
                let pid = Pid::from_child(&client.child);
                for signal in [Signal::STOP, Signal::CONT, Signal::STOP, Signal::KILL] {
                    thread::sleep(Duration::from_micros(random.u64(..5000)));
                    kill_process(pid, signal).unwrap();
                    if random.u8(..8) == 0 {
                        assert_eq!(scratch.read(&format!("mnt/{name}")).len(), FLOOD_LEN);
                    }
                }
                let acknowledged = std::iter::from_fn(|| client.line()).last();
                let acknowledged = acknowledged.map_or(1, |line| line.parse().unwrap());
                let names =
                    [name.clone(), format!("{name}{}", if connects { ".copy" } else { "" })];
                let read =
                    |tx: &pmfs::Transaction<'_>| Ok([tx.read(&*names[0])?, tx.read(&*names[1])?]);
                let [found, copy] = fs.transaction(read).unwrap();
                assert!(
                    found == copy
                        && [0, 1].map(|more| record(acknowledged + more)).contains(&found)
                );
                drop(client);
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || torment(seed))));

        scratch.ok("rm mnt/*");
        let is_back = || fs.space().inodes - free_inodes() == used_at_first;
        let wait = |_| thread::sleep(Duration::from_millis(10));
        assert!((0..6000).map(wait).any(|()| is_back()), "the clients' files were never freed");
    });
}
