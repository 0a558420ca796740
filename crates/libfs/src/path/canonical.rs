//! realpath(3).

use pmfs_core::{Errno, Kind, Node, Result, SNAPSHOTS_DIR};

use super::entry::{check, components};
use super::{Paths, RACED, Scope};

impl<S: Scope> Paths<'_, S> {
    /// The absolute path with no link, "." or ".." in it.
    pub fn canonicalize(&self, path: &[u8]) -> Result<Vec<u8>> {
        check(path)?;
        self.retrying(|as_of| {
            let (mut place, mut pending) = (self.start_of(path), Vec::new());
            let mut resolved = self.names_down_to(place.dir)?;
            push_reversed(&mut pending, path);
            while let Some(name) = pending.pop() {
                let (node, kind) =
                    self.scope.lookup(place.dir, self.searchable(place.dir, &name)?)?;
                if kind == Kind::Symlink {
                    let target;
                    (place, target) = self.follow(place, node)?;
                    if target.starts_with(b"/") {
                        resolved.clear();
                    }
                    push_reversed(&mut pending, &target);
                    continue;
                }
                if kind != Kind::Directory && !pending.is_empty() {
                    return Err(Errno(libc::ENOTDIR));
                }
                place.dir = node;
                match &name[..] {
                    b"." => {}
                    b".." => drop(resolved.pop()),
                    _ => resolved.push(name),
                }
            }
            self.require_unmoved(as_of)?;
            Ok([b"/", &resolved.join(&b'/')[..]].concat())
        })
    }

    /// The names that lead from the root to `dir`.
    pub fn names_down_to(&self, mut dir: Node) -> Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        while dir.ino != self.context.root.ino {
            if dir.ino == Node::ROOT.ino {
                return Err(Errno(libc::ENOENT));
            }
            if names.len() > libc::PATH_MAX as usize / 2 {
                return Err(Errno(libc::ENAMETOOLONG));
            }
            // The root does not list it.
            let snapshots = self.scope.lookup(Node::ROOT, SNAPSHOTS_DIR)?.0;
            let parent = self.scope.lookup(dir, b"..")?.0;
            let mut name = (dir.ino == snapshots.ino).then(|| SNAPSHOTS_DIR.to_vec());
            self.scope.read_dir(parent, 0, &mut |entry| {
                if entry.node.ino == dir.ino {
                    name = Some(entry.name.to_vec());
                }
                name.is_none()
            })?;
            names.push(name.ok_or(RACED)?);
            dir = parent;
        }
        names.reverse();
        Ok(names)
    }
}

fn push_reversed(pending: &mut Vec<Vec<u8>>, path: &[u8]) {
    if path.ends_with(b"/") {
        pending.push(b".".to_vec());
    }
    pending.extend(components(path).rev().map(<[u8]>::to_vec));
}
