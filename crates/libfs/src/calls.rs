//! Every call of the library, once: its arguments, its answer, and what it does.
//!
//! A pool that this process has open runs a call at once. A connection sends it to the server,
//! which runs the same code for the client. There any argument may be anything.

use pmfs_core::{Allocate, Errno, Kind, Node, Pool, Rename, Result, SetXattr, Stat, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file::{Flags, Opened};
use crate::path::{Paths, Scope};
use crate::read_dir::Listed;
use crate::server::Charge;
use crate::target::Location;

/// The bytes of a file that go with a call, and that are copied as seldom as can be.
#[derive(Default)]
pub(crate) struct Bulk<'a> {
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    /// How much of that a call has filled.
    pub filled: usize,
    /// For a call that does not know beforehand how much it will give. It adds to the end.
    pub whole: Option<&'a mut Vec<u8>>,
    /// What the server's memory for that costs the client.
    pub charge: Option<Charge>,
}

impl<'a> Bulk<'a> {
    #[inline(always)]
    pub fn from(input: &'a [u8]) -> Self {
        Bulk { input, ..Bulk::default() }
    }

    #[inline(always)]
    pub fn into(output: &'a mut [u8]) -> Self {
        Bulk { output, ..Bulk::default() }
    }

    #[inline(always)]
    pub fn onto(whole: &'a mut Vec<u8>) -> Self {
        Bulk { whole: Some(whole), ..Bulk::default() }
    }
}

pub(crate) trait Call: Copy {
    type Answer: Serialize + DeserializeOwned;

    fn run<S: Scope>(self, paths: &Paths<'_, S>, bulk: &mut Bulk<'_>) -> Result<Self::Answer>;

    /// What [`answer`] takes.
    fn encoded(self) -> impl Serialize;
}

pub(crate) const MALFORMED: Errno = Errno(libc::EPROTO);

macro_rules! calls {
    ($(
        $(#[$about:meta])*
        $name:ident $(<$life:lifetime>)? { $($field:ident: $type:ty),* } -> $answer:ty =
            |$paths:ident $(, $bulk:ident)?| $body:expr;
    )*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Code { $($name),* }

        $(
            $(#[$about])*
            #[derive(Clone, Copy)]
            pub(crate) struct $name $(<$life>)? { $(pub $field: $type),* }

            impl $(<$life>)? Call for $name $(<$life>)? {
                type Answer = $answer;

                #[inline(always)]
                fn run<S: Scope>(self, $paths: &Paths<'_, S>, _bulk: &mut Bulk<'_>) -> Result<$answer> {
                    let $name { $($field),* } = self;
                    $(let $bulk = _bulk;)?
                    $body
                }

                fn encoded(self) -> impl Serialize {
                    (Code::$name, ($(self.$field,)*))
                }
            }
        )*

        /// Runs a call that has come from a client, and adds its answer to `reply`.
        pub(crate) fn answer<S: Scope>(
            request: &[u8],
            paths: &Paths<'_, S>,
            bulk: &mut Bulk<'_>,
            reply: &mut Vec<u8>,
        ) -> Result<()> {
            let (code, arguments) = postcard::take_from_bytes(request).map_err(|_| MALFORMED)?;
            match code {
                $(Code::$name => {
                    let ($($field,)*) = postcard::from_bytes(arguments).map_err(|_| MALFORMED)?;
                    let answer = $name { $($field),* }.run(paths, bulk)?;
                    postcard::to_io(&Ok::<_, Errno>(answer), reply).map(drop).map_err(|_| MALFORMED)
                })*
            }
        }
    };
}

calls! {
    // Names.
    CreateDir<'a> { path: &'a [u8], mode: u32 } -> () = |paths| paths.create_dir(path, mode);
    CreateDirAll<'a> { path: &'a [u8] } -> () = |paths| paths.create_dir_all(path);
    Mknod<'a> { path: &'a [u8], mode: u32, device: u64 } -> () = |paths| paths.mknod(path, mode, device);
    Symlink<'a> { target: &'a [u8], path: &'a [u8] } -> () = |paths| paths.symlink(target, path);
    Link<'a> { original: Location<'a>, path: &'a [u8] } -> () = |paths| paths.link(original, path);
    Move<'a> { from: &'a [u8], to: &'a [u8], how: Rename } -> () = |paths| paths.rename(from, to, how);
    RemoveFile<'a> { path: &'a [u8] } -> () = |paths| paths.remove_file(path);
    RemoveDir<'a> { path: &'a [u8] } -> () = |paths| paths.remove_dir(path);
    RemoveDirAll<'a> { path: &'a [u8] } -> () = |paths| paths.remove_dir_all(path);
    ReadLink<'a> { path: &'a [u8] } -> Vec<u8> =
        |paths| paths.with_node(path, false, |link| paths.scope.read_link(link));
    Canonicalize<'a> { path: &'a [u8] } -> Vec<u8> = |paths| paths.canonicalize(path);
    Exists<'a> { path: &'a [u8] } -> bool = |paths| paths.exists(path);
    List<'a> { dir: Location<'a>, cookie: u64 } -> Vec<Listed> = |paths| paths.list(dir, cookie);

    // Attributes.
    Describe<'a> { target: Location<'a> } -> Stat = |paths| paths.stat_target(target);
    DescribeEntry<'a> { dir: Opened, name: &'a [u8] } -> Stat =
        |paths| Paths { start: paths.own(dir)?, ..*paths }.stat(name, false);
    Chmod<'a> { target: Location<'a>, mode: u32 } -> () = |paths| paths.chmod(target, mode);
    Chown<'a> { target: Location<'a>, uid: Option<u32>, gid: Option<u32> } -> () =
        |paths| paths.chown(target, uid, gid);
    SetTimes<'a> { target: Location<'a>, accessed: Option<Time>, modified: Option<Time> } -> () =
        |paths| paths.set_times(target, accessed, modified);
    GetXattr<'a> { target: Location<'a>, name: &'a [u8] } -> Vec<u8> = |paths| paths.get_xattr(target, name);
    ListXattrs<'a> { target: Location<'a> } -> Vec<Vec<u8>> = |paths| paths.list_xattrs(target);
    PutXattr<'a> { target: Location<'a>, name: &'a [u8], how: SetXattr } -> () =
        |paths, bulk| paths.set_xattr(target, name, bulk.input, how);
    RemoveXattr<'a> { target: Location<'a>, name: &'a [u8] } -> () = |paths| paths.remove_xattr(target, name);

    // Open files.
    Open<'a> { path: &'a [u8], flags: Flags, mode: u32 } -> Opened = |paths| paths.on_pool().open(path, flags, mode);
    OpenNode { node: Node, flags: Flags } -> Opened = |paths| paths.on_pool().open_node(node, flags);
    Duplicate { file: Opened } -> Opened = |paths| paths.on_pool().duplicate(file);
    Close { file: Opened } -> () = |paths| paths.on_pool().close(file);
    /// Gives the number of a hold.
    Lock { file: Opened, is_exclusive: bool, waits: bool } -> u64 =
        |paths| paths.on_pool().lock(file, is_exclusive, waits);
    /// Gives the number of a hold, unless nobody can change the database.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code, reason = "a server answers it all the same"))]
    ClaimDatabase { file: Opened } -> Option<u64> = |paths| paths.on_pool().claim(file);
    /// With `for_all`, also for the processes that share it since a fork.
    Release { hold: u64, for_all: bool } -> () = |paths| paths.on_pool().release(hold, for_all);

    // Contents.
    Read<'a> { file: Location<'a>, offset: u64 } -> usize = |paths, bulk| paths.read(file, offset, bulk);
    ReadWhole<'a> { file: Location<'a> } -> usize = |paths, bulk| paths.read_whole(file, bulk);
    /// Gives the offset after the bytes.
    Write<'a> { file: Location<'a>, offset: u64, appends: bool } -> u64 =
        |paths, bulk| paths.write(file, offset, bulk.input, appends);
    Replace<'a> { path: &'a [u8] } -> () = |paths, bulk| paths.replace(path, bulk.input);
    /// The input is the bytes of `count` writes, and then the offset and length of each.
    WriteBatch { file: Opened, count: usize } -> () = |paths, bulk| paths.on_pool().write_batch(file, count, bulk.input);
    Resize<'a> { file: Location<'a>, size: u64 } -> () = |paths| paths.resize(file, size);
    Fallocate { file: Opened, offset: u64, len: u64, how: Allocate } -> () =
        |paths| paths.context.pool.allocate(paths.about_to_change(file)?, offset, len, how);
    CopyRange { from: Opened, offset: u64, to: Opened, to_offset: u64, len: u64 } -> u64 =
        |paths| paths.on_pool().copy_range((from, offset), (to, to_offset), len);
    CopyFile { from: Opened, to: Opened } -> u64 = |paths| paths.on_pool().copy_file(from, to);
    SeekData { file: Opened, offset: u64 } -> u64 = |paths| paths.context.pool.seek_data(paths.own(file)?, offset);
    SeekHole { file: Opened, offset: u64 } -> u64 = |paths| paths.context.pool.seek_hole(paths.own(file)?, offset);
    Revision { file: Opened } -> Option<u128> = |paths| paths.context.pool.revision(paths.own(file)?);
    SyncFile { file: Opened } -> () = |paths| paths.on_pool().sync(file);
    /// The client has just dropped a writable map.
    Unmapped {} -> () = |paths| {
        paths.context.pool.reclaim_exports();
        Ok(())
    };

    // The pool as a whole.
    /// Also gives the bytes that an emulated medium has taken.
    Info {} -> (pmfs_core::Info, Option<u64>) = |paths| Ok(paths.context.info());
    Space {} -> pmfs_core::Space = |paths| Ok(paths.context.pool.space_at(paths.start));
    Usage {} -> pmfs_core::Usage = |paths| paths.as_operator()?.usage();
    SyncAll {} -> () = |paths| paths.context.pool.sync_all();
    Snapshots {} -> Vec<pmfs_core::SnapshotInfo> = |paths| Ok(paths.context.pool.snapshots());
    CreateSnapshot<'a> { name: &'a [u8] } -> () =
        |paths| paths.change_snapshots(name, Pool::create_snapshot, Pool::create_snapshot_as);
    DeleteSnapshot<'a> { name: &'a [u8] } -> () =
        |paths| paths.change_snapshots(name, Pool::delete_snapshot, Pool::delete_snapshot_as);
}

impl<'a> Mknod<'a> {
    pub fn empty_file(path: &'a [u8]) -> Self {
        Mknod { path, mode: Kind::File.mode_bits() | 0o666, device: 0 }
    }
}
