//! realpath(3).

use pmfs_core::{Errno, Kind, Result};

use super::entry::{check, components};
use super::walk::Place;
use super::{Paths, Scope};

impl<S: Scope> Paths<'_, S> {
    /// The absolute path with no link, "." or ".." in it.
    pub fn canonicalize(&self, path: &[u8]) -> Result<Vec<u8>> {
        check(path)?;
        self.retrying(|as_of| {
            let (mut resolved, mut place, mut pending) = (Vec::new(), Place::ROOT, Vec::new());
            push_reversed(&mut pending, path);
            while let Some(name) = pending.pop() {
                let (node, kind) = self.scope.lookup(place.dir, &name)?;
                if kind == Kind::Symlink {
                    let target = self.scope.read_link(node)?;
                    place = place.through_link(&target)?;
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
}

fn push_reversed(pending: &mut Vec<Vec<u8>>, path: &[u8]) {
    if path.ends_with(b"/") {
        pending.push(b".".to_vec());
    }
    pending.extend(components(path).rev().map(<[u8]>::to_vec));
}
