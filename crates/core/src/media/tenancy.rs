//! One writer at a time, agreed through the medium.
//!
//! A lock reaches only as far as its inode: not into a network namespace with a sysfs of its own,
//! nor to another host on the same memory. So a writer also keeps a record with a heartbeat on each
//! member. Whoever finds one that was made under another lock watches it for [`SILENCE`].

use super::view::View;
use super::{Region, cpu, fault};
use crate::error::refuse;
use crate::format::{OPENER_OFFSET, Opener, Owner, Whereabouts, opener_check};
use crate::os::Process;
use crate::{Escaped, PoolError};
use parking_lot::{Condvar, Mutex};
use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// An owner that has missed this many heartbeats is taken for dead.
const SILENCE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(10);

/// The [`Opener`] of one member.
#[derive(Clone)]
pub struct Record(Arc<View>);

impl Record {
    pub(super) fn of(view: &Arc<View>) -> Record {
        Record(view.clone())
    }

    fn words(&self, offset: usize, len: usize) -> &[AtomicU64] {
        self.0.words(OPENER_OFFSET + offset, len / 8)
    }

    /// Another host's stores show only once this one's cache has let go of the lines.
    fn read(&self) -> Opener {
        let words = self.words(0, size_of::<Opener>());
        cpu::evict(words);
        fence(SeqCst);
        let words: Vec<u64> = words.iter().map(|word| word.load(Relaxed)).collect();
        Opener::read_from_bytes(words.as_bytes()).expect("they have the same size")
    }

    fn write(&self, offset: usize, value: &(impl IntoBytes + Immutable)) {
        let words = self.words(offset, size_of_val(value));
        for (word, bytes) in words.iter().zip(value.as_bytes().as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        cpu::evict(words);
        fence(SeqCst);
    }

    /// Names the lock that this process takes on the member. `None` if the kernel does not say.
    fn lock(&self) -> Option<[u8; 32]> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).ok()?;
        let file = self.0.opened.lock.metadata().ok()?;
        let parts = [&boot.to_be_bytes()[..], &file.dev().to_le_bytes(), &file.ino().to_le_bytes()];
        parts.concat().try_into().ok()
    }

    /// Whether it names an owner that may be alive although this process has its lock.
    fn is_foreign(&self, seen: &Opener) -> bool {
        is_open(&seen.owner) && Some(seen.owner.lock) != self.lock()
    }

    /// The owner, for people.
    pub fn holder(&self) -> Option<String> {
        let Opener { owner, whereabouts, .. } = self.read();
        let mut holder = is_open(&owner).then(|| format!("pid {}", owner.pid))?;
        if whereabouts.check == opener_check(&whereabouts) {
            holder += &format!(" on {}", Escaped(unpadded(&whereabouts.host)));
            if let mount_point @ [_, ..] = unpadded(&whereabouts.mount_point) {
                holder += &format!(", which has mounted it on {}", Escaped(mount_point));
            }
        }
        Some(holder)
    }

    /// Says where the owner is, which is this process.
    fn locate(&self, mount_point: &[u8]) {
        let host = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
        let mut whereabouts = Whereabouts {
            check: 0.into(),
            host: padded(host.trim_ascii()),
            mount_point: padded(mount_point),
        };
        whereabouts.check = opener_check(&whereabouts).into();
        self.write(offset_of!(Opener, whereabouts), &whereabouts);
    }
}

fn is_open(owner: &Owner) -> bool {
    owner.check == opener_check(owner) && owner.is_open != 0
}

fn checked(owner: Owner) -> Owner {
    Owner { check: opener_check(&owner).into(), ..owner }
}

/// Empty if `text` does not fit: a part of a name would mislead.
fn padded<const LEN: usize>(text: &[u8]) -> [u8; LEN] {
    let mut field = [0; LEN];
    if let Some(start) = field.get_mut(..text.len()) {
        start.copy_from_slice(text);
    }
    field
}

fn unpadded(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Proof that nobody was writing to some regions, with the records that showed it.
pub struct Vacancy(Vec<Option<Opener>>);

impl Vacancy {
    /// Waits up to `patience` for a live owner to leave. The caller has locked the regions.
    pub fn wait(regions: &[Region], patience: Duration) -> Result<Vacancy, PoolError> {
        let start = Instant::now();
        let records: Vec<_> = regions.iter().map(Region::record).collect();
        let look = || records.iter().map(|record| record.as_ref().map(Record::read));
        let (mut seen, mut seen_at): (Vec<_>, _) = (look().collect(), start);
        loop {
            let is_foreign = |index: &usize| match (&records[*index], &seen[*index]) {
                (Some(record), Some(seen)) => record.is_foreign(seen),
                _ => false,
            };
            let Some(foreign) = (0..regions.len()).find(is_foreign) else { break };
            if seen_at.elapsed() >= SILENCE {
                break;
            } else if seen_at > start && start.elapsed() >= patience {
                return regions[foreign].refuse_as_busy();
            }
            thread::sleep(GLANCE);
            let now: Vec<_> = look().collect();
            if now != seen {
                (seen, seen_at) = (now, Instant::now());
            }
        }
        Ok(Vacancy(seen))
    }

    /// Makes this process the owner of the regions, unless another was quicker.
    pub fn claim(self, regions: &mut [Region]) -> Result<(), PoolError> {
        for (region, seen) in regions.iter_mut().zip(self.0) {
            let Some(record) = region.record() else { continue };
            // A file that was empty a moment ago has only now got room for a record.
            let seen = seen.unwrap_or_else(|| record.read());
            match Tenancy::begin(record, seen) {
                Ok(Some(tenancy)) => region.tenancy = Some(tenancy),
                Ok(None) => return region.refuse_as_busy(),
                Err(error) => {
                    return Err(PoolError::io(format_args!("claim {}", region.device), error));
                }
            }
        }
        Ok(())
    }
}

impl Region {
    pub(super) fn refuse_as_busy<T>(&self) -> Result<T, PoolError> {
        let holder = self.record().and_then(|record| record.holder());
        let holder = holder.map_or_else(String::new, |holder| format!(" ({holder})"));
        let device = &self.device;
        refuse!(
            Busy,
            "{device} is in use by another process or handle{holder}; unmount or close it there first"
        )
    }
}

/// This process's ownership of one member.
pub struct Tenancy {
    shared: Arc<Shared>,
    heart: Mutex<Option<JoinHandle<()>>>,
    process: Process,
}

struct Shared {
    record: Record,
    owner: Owner,
    /// What it leaves behind.
    farewell: Opener,
    /// Held while the record is written.
    has_ended: Mutex<bool>,
    ending: Condvar,
    is_ousted: AtomicBool,
}

impl Tenancy {
    /// Lamport's fast mutex, which needs no atomic exchange between hosts. Of two that start at
    /// once, at most one gets `Some`.
    fn begin(record: Record, seen: Opener) -> io::Result<Option<Tenancy>> {
        let token = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let owner = checked(Owner {
            token: token.into(),
            lock: record.lock().unwrap_or_default(),
            is_open: 1.into(),
            pid: std::process::id().into(),
            ..Owner::new_zeroed()
        });
        record.write(offset_of!(Opener, contender), &owner.token);
        if record.read().owner != seen.owner {
            return Ok(None);
        }
        record.write(offset_of!(Opener, owner), &owner);
        if record.read().contender != owner.token {
            return Ok(None);
        }
        record.locate(b"");

        // An open that changes nothing else changes nothing at all. But an owner that was taken
        // for dead may only have been stopped, and must not find its own record again.
        let closed = checked(Owner { is_open: 0.into(), ..owner });
        let farewell = if is_open(&seen.owner) { Opener { owner: closed, ..seen } } else { seen };
        let (has_ended, ending, is_ousted) = Default::default();
        let shared = Arc::new(Shared { record, owner, farewell, has_ended, ending, is_ousted });
        let tenancy = Tenancy { shared, heart: None.into(), process: Process::current() };
        let shared = tenancy.shared.clone();
        let heart =
            thread::Builder::new().name("pmfs-heartbeat".into()).spawn(move || shared.beat());
        *tenancy.heart.lock() = Some(heart?);
        Ok(Some(tenancy))
    }

    /// A word of the record, and the value that it has until somebody else writes the record.
    pub(super) fn token(&self) -> (&AtomicU64, u64) {
        let word = &self.shared.record.words(offset_of!(Owner, token), 8)[0];
        (word, self.shared.owner.token.get().to_le())
    }

    /// Whether another process has taken the member over.
    pub fn is_ousted(&self) -> bool {
        let (word, token) = self.token();
        if word.load(Relaxed) != token {
            let has_ended = self.shared.has_ended.lock();
            if !*has_ended {
                self.shared.verify();
            }
        }
        self.shared.is_ousted.load(SeqCst)
    }

    pub fn set_mount_point(&self, mount_point: &[u8]) {
        let has_ended = self.shared.has_ended.lock();
        if !*has_ended && self.shared.verify().is_some() {
            self.shared.record.locate(mount_point);
        }
    }

    pub fn end(&self) {
        self.stop(true);
    }

    /// Keeps the record open, so that whoever cannot see the lock waits for a heartbeat.
    pub fn leave_to_successor(&self) {
        self.stop(false);
    }

    fn stop(&self, closes: bool) {
        if !self.process.is_current() {
            return;
        }
        let mut has_ended = self.shared.has_ended.lock();
        if !std::mem::replace(&mut *has_ended, true) && closes && self.shared.verify().is_some() {
            self.shared.record.write(0, &self.shared.farewell);
        }
        drop(has_ended);
        self.shared.ending.notify_one();
        if let Some(heart) = self.heart.lock().take() {
            _ = heart.join();
        }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shared {
    fn beat(&self) {
        let mut has_ended = self.has_ended.lock();
        while !*has_ended && let Some(Opener { heartbeat, .. }) = self.verify() {
            let next = heartbeat.get().wrapping_add(1).to_le_bytes();
            self.record.write(offset_of!(Opener, heartbeat), &next);
            self.ending.wait_for(&mut has_ended, HEARTBEAT);
        }
    }

    /// The record, if it is still this owner's. One that is merely damaged is written again.
    fn verify(&self) -> Option<Opener> {
        let found = self.record.read();
        if found.owner != self.owner && found.owner.check == opener_check(&found.owner) {
            self.is_ousted.store(true, SeqCst);
            fault::announce();
        }
        if self.is_ousted.load(SeqCst) {
            return None;
        } else if found.owner != self.owner {
            self.record.write(offset_of!(Opener, owner), &self.owner);
        }
        Some(found)
    }
}
