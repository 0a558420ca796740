//! Runs each operation on every awkward path, in a pool and on the kernel's tmpfs, and compares the
//! errno, the answer and the tree that is left.

use std::collections::BTreeMap;
use std::fs as host;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use pmfs::{OpenOptions, Pmfs};

use crate::scratch::{Scratch, shm_dir};

const DIRS: [&str; 4] = ["", "dir", "dir/sub", "empty"];
const FILES: [&str; 2] = ["file", "dir/inner"];
const LINKS: [(&str, &str); 7] = [
    ("to-file", "file"),
    ("to-dir", "dir"),
    ("to-link", "to-file"),
    ("to-slash", "file/"),
    ("dangling", "nothing"),
    ("loop", "loop"),
    ("dir/up", "../empty"),
];

fn awkward_paths() -> Vec<String> {
    let plain = "file twin dir empty dir/sub dir/inner new dir/sub/new to-file to-dir to-link to-slash dangling loop \
        file/ empty/ new/ to-file/ to-dir/ dangling/ loop/ file/. file/x new/x loop/x dir/. dir/.. dir/./ \
        dir//sub/../inner to-dir/inner dir/up/../file dir/up/new";
    let long = ["n".repeat(255), "n".repeat(256), "n".repeat(256) + "/x", "./".repeat(2048)];
    plain.split_whitespace().map(str::to_owned).chain(long).collect()
}

type Tree = BTreeMap<PathBuf, String>;

/// One side of the comparison. A macro, because the two have the same functions but no trait.
macro_rules! tree {
    ($top:expr, $($side:tt)+) => {{
        let (mut tree, mut dirs) = (Tree::new(), vec![$top.to_owned()]);
        while let Some(dir) = dirs.pop() {
            for entry in $($side)+read_dir(dir).unwrap() {
                let path = entry.unwrap().path();
                let found = $($side)+symlink_metadata(&path).unwrap();
                let contents = ($($side)+read_link(&path).ok(), found.is_file().then(|| $($side)+read(&path).unwrap()));
                tree.insert(path.strip_prefix($top).unwrap().to_owned(), format!("{} {contents:?}", describe(&found)));
                dirs.extend(found.is_dir().then_some(path));
            }
        }
        tree
    }};
}

fn describe(found: &impl MetadataExt) -> String {
    let size = (found.mode() & libc::S_IFMT != libc::S_IFDIR).then(|| found.size());
    format!("mode {:o}, {} links, size {size:?}", found.mode(), found.nlink())
}

struct Twins {
    fs: Scratch,
    host_top: PathBuf,
    _host: tempfile::TempDir,
    differences: Vec<String>,
}

const TOP: &str = "/top";

impl Twins {
    fn new() -> Self {
        let host = shm_dir();
        let twins = Self {
            fs: Scratch::new(),
            host_top: host.path().join("top"),
            _host: host,
            differences: vec![],
        };
        twins.plant();
        twins
    }

    fn plant(&self) {
        let (ours, theirs) = (|path| Path::new(TOP).join(path), |path| self.host_top.join(path));
        for dir in DIRS {
            self.fs.create_dir(ours(dir)).unwrap();
            host::create_dir(theirs(dir)).unwrap();
        }
        for file in FILES {
            self.fs.write(ours(file), file).unwrap();
            host::write(theirs(file), file).unwrap();
        }
        for (link, target) in LINKS {
            self.fs.symlink(target, ours(link)).unwrap();
            symlink(target, theirs(link)).unwrap();
        }
        self.fs.hard_link(ours("file"), ours("twin")).unwrap();
        host::hard_link(theirs("file"), theirs("twin")).unwrap();
    }

    fn compare<T: PartialEq + std::fmt::Debug>(
        &mut self,
        what: String,
        ours: impl FnOnce(&Pmfs, &Path) -> io::Result<T>,
        theirs: impl FnOnce(&Path) -> io::Result<T>,
    ) {
        let ours = ours(&self.fs, Path::new(TOP)).map_err(|error| error.raw_os_error());
        let theirs = theirs(&self.host_top).map_err(|error| error.raw_os_error());
        if ours != theirs {
            self.differences.push(format!("{what}: pmfs {ours:?}, Linux {theirs:?}"));
        }
        if ours.is_ok() || theirs.is_ok() {
            if ours == theirs && tree!(Path::new(TOP), self.fs.) != tree!(&self.host_top, host::) {
                self.differences.push(format!("{what}: the trees differ"));
            }
            self.fs.remove_dir_all(TOP).unwrap();
            host::remove_dir_all(&self.host_top).unwrap();
            self.plant();
        }
    }

    fn one<T: PartialEq + std::fmt::Debug>(
        &mut self,
        name: &str,
        ours: impl Fn(&Pmfs, PathBuf) -> io::Result<T>,
        theirs: impl Fn(PathBuf) -> io::Result<T>,
    ) {
        for path in awkward_paths() {
            self.compare(
                format!("{name} {path:.20}"),
                |fs, top| ours(fs, top.join(&path)),
                |top| theirs(top.join(&path)),
            );
        }
    }

    /// Where both paths are at fault, POSIX lets either be reported, so only one may be very long.
    fn two(
        &mut self,
        name: &str,
        ours: impl Fn(&Pmfs, PathBuf, PathBuf) -> io::Result<()>,
        theirs: impl Fn(PathBuf, PathBuf) -> io::Result<()>,
    ) {
        let paths = awkward_paths();
        for (a, b) in paths.iter().flat_map(|a| paths.iter().map(move |b| (a, b))) {
            if (a.len() > 255 && b != "new") || (b.len() > 255 && a != "file") {
                continue;
            }
            let what = format!("{name} {a:.20} {b:.20}");
            self.compare(
                what,
                |fs, top| ours(fs, top.join(a), top.join(b)),
                |top| theirs(top.join(a), top.join(b)),
            );
        }
    }

    fn assert_alike(self) {
        assert!(self.differences.is_empty(), "{}", self.differences.join("\n"));
    }
}

#[test]
fn operations_on_one_path_answer_as_linux_does() {
    let mut twins = Twins::new();
    twins.one(
        "stat",
        |fs, p| Ok(describe(&fs.metadata(p)?)),
        |p| Ok(describe(&host::metadata(p)?)),
    );
    twins.one(
        "lstat",
        |fs, p| Ok(describe(&fs.symlink_metadata(p)?)),
        |p| Ok(describe(&host::symlink_metadata(p)?)),
    );
    twins.one("exists", |fs, p| fs.exists(p), host::exists);
    twins.one("read", |fs, p| fs.read(p), host::read);
    twins.one("write", |fs, p| fs.write(p, "x"), |p| host::write(p, "x"));
    twins.one("readlink", |fs, p| fs.read_link(p), host::read_link);
    twins.one("readdir", |fs, p| Ok(fs.read_dir(p)?.count()), |p| Ok(host::read_dir(p)?.count()));
    twins.one("mkdir", |fs, p| fs.create_dir(p), host::create_dir);
    twins.one("symlink", |fs, p| fs.symlink("file", p), |p| symlink("file", p));
    twins.one("unlink", |fs, p| fs.remove_file(p), host::remove_file);
    twins.one("rmdir", |fs, p| fs.remove_dir(p), host::remove_dir);
    let below_top =
        |path: PathBuf| path.iter().skip_while(|name| *name != "top").collect::<PathBuf>();
    twins.one(
        "realpath",
        |fs, p| fs.canonicalize(p).map(below_top),
        |p| {
            // realpath(3) takes paths that the kernel would not.
            host::metadata(&p)?;
            host::canonicalize(p).map(below_top)
        },
    );
    twins.assert_alike();
}

#[test]
fn open_answers_as_linux_does() {
    use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_TMPFILE, O_TRUNC};
    let mut twins = Twins::new();
    for flags in [
        0,
        O_CREAT,
        O_CREAT | O_EXCL,
        O_TRUNC,
        O_NOFOLLOW,
        O_CREAT | O_NOFOLLOW,
        O_DIRECTORY,
        O_DIRECTORY | O_NOFOLLOW,
        O_TMPFILE,
    ] {
        for write in [false, true] {
            twins.one(
                &format!("open {flags:#o} write={write}"),
                |fs, p| {
                    Ok(describe(
                        &OpenOptions::new()
                            .read(true)
                            .write(write)
                            .custom_flags(flags)
                            .open(fs, p)?
                            .metadata()?,
                    ))
                },
                |p| {
                    Ok(describe(
                        &host::File::options()
                            .read(true)
                            .write(write)
                            .custom_flags(flags)
                            .open(p)?
                            .metadata()?,
                    ))
                },
            );
        }
    }
    twins.assert_alike();
}

#[test]
fn renames_and_links_answer_as_linux_does() {
    let rename =
        |flags| move |a: PathBuf, b: PathBuf| Ok(renameat2(AT_FDCWD, &a, AT_FDCWD, &b, flags)?);
    let mut twins = Twins::new();
    twins.two("rename", |fs, a, b| fs.rename(a, b), host::rename);
    twins.two(
        "noreplace",
        |fs, a, b| fs.rename_no_replace(a, b),
        rename(RenameFlags::RENAME_NOREPLACE),
    );
    twins.two("exchange", |fs, a, b| fs.exchange(a, b), rename(RenameFlags::RENAME_EXCHANGE));
    twins.two("link", |fs, a, b| fs.hard_link(a, b), host::hard_link);
    twins.assert_alike();
}
