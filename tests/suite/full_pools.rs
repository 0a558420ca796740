//! From any state that a pool can reach, its user can delete their way back to an empty one.

use fastrand::Rng;
use pmfs_core::{
    Allocate, Device, Errno, Files, Kind, NewInode, Node, OpenOptions, Pool, Protection, Rename,
    Result, SetAttributes, SetXattr, WriteFlags,
};

use crate::against_model::settled_space;
use crate::harness::rig::{MIB, fsck, unrecorded_devices};
use crate::harness::search::{seed, setting};

const PAGE: u64 = 4096;
const ENOSPC: Errno = Errno(libc::ENOSPC);
/// What a full pool must be able to overwrite at once is half of this.
const CHUNK: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
enum Step {
    EmptyFile,
    TinyFile,
    SmallFile,
    Directory,
    Link,
    Reflink,
    Append,
    Overwrite,
    Allocate,
    Shorten,
    Punch,
    Xattr,
    Chmod,
    Rename,
    Unlink,
    Snapshot,
    DeleteSnapshot,
}

const STEPS: &[Step] = {
    use Step::*;
    &[
        EmptyFile,
        TinyFile,
        SmallFile,
        Directory,
        Link,
        Reflink,
        Append,
        Overwrite,
        Allocate,
        Shorten,
        Punch,
        Xattr,
        Chmod,
        Rename,
        Unlink,
        Snapshot,
        DeleteSnapshot,
    ]
};

struct Name {
    dir: Node,
    text: Vec<u8>,
    inode: usize,
}

struct Inode {
    node: Node,
    /// How many snapshots had been taken when it was made.
    born: u32,
    /// No copy has ever had its pages, and it has no hole.
    is_plain: bool,
}

struct User {
    devices: Vec<Device>,
    options: OpenOptions,
    pool: Pool,
    random: Rng,
    inodes: Vec<Inode>,
    names: Vec<Name>,
    /// Each comes after its parent. The root is not among them.
    directories: Vec<Name>,
    snapshots: Vec<u32>,
    taken: u32,
    serial: u32,
    /// How long names are, and how many directories share them.
    name_len: usize,
    spread: usize,
}

impl User {
    fn new(seed: u64) -> User {
        let mut random = Rng::with_seed(seed);
        let protection =
            [Protection::Checksums, Protection::Parity, Protection::Mirror][random.usize(..4) % 3];
        let devices = unrecorded_devices(random.usize(3..9) * MIB, protection);
        let options = OpenOptions { no_threads: random.bool(), ..Default::default() };
        User {
            pool: Pool::open(&devices, &options).unwrap(),
            name_len: [1, 1, 40, 250][random.usize(..4)],
            spread: [1, 4, usize::MAX][random.usize(..3)],
            devices,
            options,
            random,
            inodes: Vec::new(),
            names: Vec::new(),
            directories: Vec::new(),
            snapshots: Vec::new(),
            taken: 0,
            serial: 0,
        }
    }

    /// Returns false if there was no room, which `df` must then show.
    fn step(&mut self, step: Step) -> bool {
        let mut request = 1;
        match self.try_step(step, &mut request) {
            Ok(()) => return true,
            Err(errno) => assert_eq!(errno, ENOSPC, "{step:?}"),
        }
        let available = self.pool.space().available_bytes;
        assert!(available < request, "{step:?} of {request} B failed with {available} B available");
        false
    }

    /// A request that must succeed on a full pool asks for nothing.
    fn try_step(&mut self, step: Step, request: &mut u64) -> Result<()> {
        let file = (!self.names.is_empty()).then(|| self.random.usize(..self.names.len()));
        match (step, file) {
            (Step::TinyFile, _) => self.create(Kind::File, 1..330, request),
            (Step::SmallFile, _) => self.create(Kind::File, 330..100_000, request),
            (Step::Directory, _) => self.create(Kind::Directory, 0..1, request),
            (Step::Snapshot, _) => {
                self.pool.create_snapshot(self.taken.to_string().as_bytes())?;
                self.snapshots.push(self.taken);
                self.taken += 1;
                Ok(())
            }
            (Step::DeleteSnapshot, _) => {
                self.delete_snapshot();
                Ok(())
            }
            (Step::EmptyFile, _) | (_, None) => self.create(Kind::File, 0..1, request),
            (_, Some(file)) => self.change(step, file, request),
        }
    }

    fn new_name(&mut self, inode: usize) -> Name {
        self.serial += 1;
        let among = self.directories.len().min(self.spread - 1);
        let dir = self.directories.get(self.random.usize(..=among)).filter(|_| among > 0);
        Name {
            dir: dir.map_or(Node::ROOT, |dir| self.inodes[dir.inode].node),
            text: format!("{:01$}", self.serial, self.random.usize(..=self.name_len)).into(),
            inode,
        }
    }

    fn create(&mut self, kind: Kind, len: std::ops::Range<u64>, request: &mut u64) -> Result<()> {
        let (name, data) =
            (self.new_name(self.inodes.len()), vec![1; self.random.u64(len) as usize]);
        *request += data.len() as u64;
        let node =
            self.pool.create_with(name.dir, &name.text, &NewInode::new(kind, 0o700), &data)?.node;
        self.inodes.push(Inode { node, born: self.taken, is_plain: true });
        if kind == Kind::File { &mut self.names } else { &mut self.directories }.push(name);
        Ok(())
    }

    fn is_held(&self, inode: usize) -> bool {
        self.snapshots.iter().any(|&snapshot| snapshot >= self.inodes[inode].born)
    }

    fn change(&mut self, step: Step, file: usize, request: &mut u64) -> Result<()> {
        let (pool, inode) = (self.pool.clone(), self.names[file].inode);
        let (node, is_own) =
            (self.inodes[inode].node, self.inodes[inode].is_plain && !self.is_held(inode));
        let size = pool.stat(node)?.size;
        let offset = self.random.u64(..size.max(1));
        let len = [300, 5000, CHUNK / 2 - PAGE][self.random.usize(..3)];
        let len = self.random.u64(1..len);
        let write =
            |offset, len| pool.write(node, offset, &vec![2; len as usize], WriteFlags::default());
        let set = |changes| pool.set_attributes(node, &changes).map(drop);
        *request = len;
        match step {
            Step::Link | Step::Rename => {
                let (new, old) = (self.new_name(inode), &self.names[file]);
                let old = (old.dir, old.text.clone());
                if let Step::Link = step {
                    pool.link(node, new.dir, &new.text)?;
                } else {
                    pool.rename(old.0, &old.1, new.dir, &new.text, Rename::NoReplace)?;
                    self.names.swap_remove(file);
                }
                self.names.push(new);
                Ok(())
            }
            Step::Reflink => {
                self.create(Kind::File, 0..1, request)?;
                let copy = self.inodes.len() - 1;
                [inode, copy].into_iter().for_each(|inode| self.inodes[inode].is_plain = false);
                *request = size.max(1);
                pool.copy_file(node, self.inodes[copy].node, 0o600).map(drop)
            }
            Step::Append => write(size, len).map(drop),
            Step::Allocate => {
                pool.allocate(node, size, len, Allocate::Reserve { keep_size: false })
            }
            Step::Overwrite => {
                *request = if is_own { 0 } else { len };
                write(offset, len.min(size - offset)).map(drop)
            }
            Step::Shorten => {
                *request = u64::from(!is_own);
                set(SetAttributes { size: Some(size.saturating_sub(len)), ..Default::default() })
            }
            Step::Punch => {
                self.inodes[inode].is_plain = false;
                pool.allocate(node, offset, len, Allocate::Punch)
            }
            Step::Xattr => {
                let (name, value) = ([b'a' + self.random.u8(..3)], vec![3; len as usize]);
                pool.set_xattr(node, &name, &value, SetXattr::Any, false)
            }
            Step::Chmod => set(SetAttributes { permissions: Some(0o600), ..Default::default() }),
            _ => {
                *request = u64::from(self.is_held(inode));
                pool.unlink(self.names[file].dir, &self.names[file].text)?;
                self.names.swap_remove(file);
                Ok(())
            }
        }
    }

    fn delete_snapshot(&mut self) {
        if !self.snapshots.is_empty() {
            let snapshot = self.snapshots.swap_remove(self.random.usize(..self.snapshots.len()));
            self.pool
                .delete_snapshot(snapshot.to_string().as_bytes())
                .expect("deleting a snapshot");
        }
    }

    fn restart(&mut self) {
        if self.random.bool() {
            self.pool.abandon()
        } else {
            self.pool.close().unwrap()
        }
        fsck(&self.devices).unwrap();
        self.pool = Pool::open(&self.devices, &self.options).unwrap();
    }

    /// A few kinds of step, each far more or less common than the next.
    fn habits(&mut self) -> Vec<Step> {
        let mut habits = Vec::new();
        for _ in 0..self.random.usize(1..7) {
            let step = STEPS[self.random.usize(..STEPS.len())];
            let most = if matches!(step, Step::Snapshot | Step::DeleteSnapshot) { 3 } else { 9 };
            habits.extend(vec![step; 1 << self.random.u32(..most)]);
        }
        let adding =
            [Step::EmptyFile, Step::TinyFile, Step::SmallFile, Step::Directory, Step::Link];
        habits.extend([adding[self.random.usize(..adding.len())]; 40]);
        habits
    }

    fn habitually(&mut self, habits: &[Step]) -> bool {
        if self.random.u32(..6000) == 0 {
            self.restart();
        }
        let step = habits[self.random.usize(..habits.len())];
        self.step(step)
    }

    /// Goes on well into `ENOSPC`, so that what may use the reserve has used it. Returns the refusals.
    fn fill(&mut self) -> usize {
        let mut refusals = 0;
        for goal in [1, 300, 600] {
            let habits = self.habits();
            for _ in 0..40_000 {
                refusals += usize::from(!self.habitually(&habits));
                if refusals == goal {
                    break;
                }
            }
        }
        refusals
    }

    /// For a while, others take whatever is freed.
    fn empty(&mut self) {
        let (habits, mut rivals) = (self.habits(), self.names.len() / 2 * self.random.usize(..2));
        while !self.names.is_empty() || !self.snapshots.is_empty() {
            let is_stuck = !self.names.is_empty() && !self.step(Step::Unlink);
            if self.random.usize(..=if is_stuck { 20 } else { self.names.len() }) == 0 {
                self.delete_snapshot();
            }
            if rivals > 0 {
                rivals -= 1;
                self.habitually(&habits);
            }
        }
        while let Some(name) = self.directories.pop() {
            self.pool.remove_dir(name.dir, &name.text).expect("removing a directory");
        }
    }
}

#[test]
fn a_pool_that_was_filled_in_any_way_can_be_emptied() {
    let mut refusals = 0;
    let cases = setting("PMFS_FULL_POOLS").unwrap_or(40);
    for case in (0..cases).map(|case| seed() * 1_000_000 + case) {
        println!("case {case}");
        let mut user = User::new(case);
        let empty = settled_space(&user.pool).unwrap();
        refusals += user.fill();
        if user.random.bool() {
            user.restart();
        }
        user.empty();
        assert_eq!(settled_space(&user.pool).unwrap(), empty);
        user.pool.close().unwrap();
        fsck(&user.devices).unwrap();
    }
    assert!(refusals as u64 > 400 * cases, "the pools were seldom full");
}
