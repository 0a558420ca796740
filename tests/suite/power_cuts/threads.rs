//! Cuts while several threads run. Each thread raises counters that live in the pool and reads those of
//! the others; whatever value any thread has read must be there after the cut.

use std::sync::Arc;
use std::thread;

use pmfs_core::{Barrier, Errno, Files, Kind, Node, OpenOptions, Pool, Rename, Tap, WriteFlags};
use pmfs_sim::{Recording, Search};
use proptest::collection::vec;

use super::{Trial, Verdict};
use crate::harness::op::new_inode;
use crate::harness::rig::{Context, Rig, fsck};

const RECORD: usize = 200;

/// Ways to keep a number that only rises.
#[derive(Clone, Copy, Debug)]
enum Counter {
    /// The records that all threads have appended to one file.
    Appends,
    /// The names that all threads have created in one directory.
    Names,
    /// The transactions that have raised both of two files.
    Transactions,
    /// The byte that fills a thread's own file, which it overwrites, cleans and replaces by rename.
    Own(u8),
}

use Counter::{Appends, Names, Own, Transactions};

const THREADS: u8 = 3;
const COUNTERS: [Counter; 6] = [Appends, Names, Transactions, Own(0), Own(1), Own(2)];

fn find(files: &impl Files, name: &[u8]) -> Result<Node, Errno> {
    Ok(files.lookup(Node::ROOT, name)?.0)
}

fn contents(files: &impl Files, name: &[u8]) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; 16 << 10];
    let len = files.read(find(files, name)?, 0, &mut bytes)?;
    bytes.truncate(len);
    Ok(bytes)
}

fn uniform(bytes: &[u8]) -> Result<u64, String> {
    let whole = bytes[1..] == bytes[..bytes.len() - 1];
    if whole { Ok(bytes[0].into()) } else { Err("a write is torn".to_owned()) }
}

impl Counter {
    fn raise(self, pool: &Pool, thread: u8, step: u8) -> Result<(), Errno> {
        let (file, flags) = (new_inode(Kind::File), WriteFlags::default());
        match self {
            Appends => {
                let append = WriteFlags { append: true, ..flags };
                pool.write(find(pool, b"log")?, 0, &[step; RECORD], append).map(drop)
            }
            Names => {
                pool.create(find(pool, b"dir")?, &[b'a' + thread, b'a' + step], &file).map(drop)
            }
            Transactions => {
                let transaction = pool.begin()?;
                let next = contents(&transaction, b"x")?[0] + 1;
                transaction.write(find(&transaction, b"x")?, 0, &[next; 4096], flags)?;
                transaction.write(find(&transaction, b"y")?, 0, &[next], flags)?;
                transaction.commit()
            }
            Own(0) => pool.write(find(pool, &[b'0' + thread])?, 0, &[step; 5000], flags).map(drop),
            Own(1) => pool.clean_log(find(pool, b"log")?).and_then(|()| pool.settle()),
            Own(_) => {
                let (draft, name) = ([b'A' + thread], [b'0' + thread]);
                pool.create_with(Node::ROOT, &draft, &file, &[step; 5000])?;
                pool.rename(Node::ROOT, &draft, Node::ROOT, &name, Rename::Replace)
            }
        }
    }

    fn read(self, pool: &Pool) -> Result<u64, String> {
        match self {
            Appends => {
                let log = contents(pool, b"log").context("log")?;
                log.chunks(RECORD).try_for_each(|record| uniform(record).map(drop))?;
                let whole = log.len().is_multiple_of(RECORD);
                if whole { Ok(log.len() as u64) } else { Err("an append is torn".to_owned()) }
            }
            Names => {
                let mut names = 0;
                let mut count = |_: pmfs_core::DirEntry<'_>| {
                    names += 1;
                    true
                };
                find(pool, b"dir")
                    .and_then(|dir| pool.read_dir(dir, 0, &mut count))
                    .context("dir")?;
                Ok(names)
            }
            Transactions => {
                let transaction = pool.begin().context("begin")?;
                let both = [b"x", b"y"].map(|name| contents(&transaction, name).context("x and y"));
                uniform(&both.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
            }
            Own(thread) => match contents(pool, &[b'0' + thread]) {
                // Replaced between the lookup and the read.
                Err(Errno(libc::ESTALE)) => self.read(pool),
                bytes => uniform(&bytes.context("a thread's file")?),
            },
        }
    }
}

/// Lets the other threads run just when this one has stores in flight.
#[derive(Debug)]
struct Interleaver(Arc<dyn Tap>);

impl Tap for Interleaver {
    fn store(&self, device: usize, offset: u64, bytes: &[u8], cached: bool) {
        self.0.store(device, offset, bytes, cached);
    }

    fn flush(&self, device: usize, offset: u64, len: usize, why: Barrier) {
        self.0.flush(device, offset, len, why);
    }

    fn fence(&self, why: Barrier) {
        thread::sleep(std::time::Duration::from_micros(50));
        self.0.fence(why);
    }
}

fn race(run: &Recording, scripts: &[Vec<usize>]) -> Result<(), String> {
    let options = OpenOptions { tap: Some(Arc::new(Interleaver(run.tap()))), ..run.open_options() };
    let pool = &Pool::open(run.devices(), &options).context("open")?;
    let create = |name: &[u8], len| {
        pool.create_with(Node::ROOT, name, &new_inode(Kind::File), &vec![0; len])
    };
    for (name, len) in [("log", 0), ("x", 4096), ("y", 1), ("0", 5000), ("1", 5000), ("2", 5000)] {
        create(name.as_bytes(), len).context(name)?;
    }
    pool.create(Node::ROOT, b"dir", &new_inode(Kind::Directory)).context("mkdir")?;
    run.skip_to_here();

    let work = |thread: u8, script: &[usize]| {
        for (step, &counter) in (1..).zip(script) {
            COUNTERS[counter].raise(pool, thread, step).context("raising a counter")?;
            for (index, counter) in (0..).zip(COUNTERS) {
                run.mark(counter.read(pool)? << 8 | index);
            }
        }
        Ok(())
    };
    let outcome = thread::scope(|scope| {
        let spawn = |(thread, script): (u8, &'_ Vec<usize>)| {
            let script = script.clone();
            scope.spawn(move || work(thread, &script))
        };
        let threads: Vec<_> = (0..).zip(scripts).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    });
    pool.abandon();
    outcome
}

pub fn what_one_thread_saw_is_never_lost(trial: Trial) -> Verdict {
    let scripts = vec(vec(0..COUNTERS.len(), 2..6), usize::from(THREADS));
    trial.search(Rig { lanes: 3, ..Rig::PLAIN }, scripts, |machine, scripts| {
        let (trace, outcome) = machine.record(|run| race(run, scripts));
        outcome?;
        Ok(machine.cut_power(&trace, Search::Everywhere { samples: 4 }, |machine, seen| {
            machine.run(|run| {
                let pool = Pool::open(run.devices(), &run.open_options()).context("open")?;
                for (index, counter) in (0..).zip(COUNTERS) {
                    let seen =
                        seen.iter().filter(|&mark| mark & 0xff == index).map(|mark| mark >> 8);
                    let (seen, found) = (seen.max().unwrap_or(0), counter.read(&pool)?);
                    if found < seen {
                        return Err(format!("{counter:?} was seen at {seen}, and is now {found}"));
                    }
                }
                pool.close().context("close")
            })?;
            fsck(&machine.devices())
        })?)
    })
}
