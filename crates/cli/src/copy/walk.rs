//! Walks a pool or a host directory depth first, in the order of names.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};

use anyhow::Result;

use super::entry::{Attributes, Body, Entry, Layout};
use super::path::TreePath;
use super::{BUFFER_SIZE, Copier, Sink};

/// A source whose members can be visited in any order.
pub trait Tree {
    type Handle;

    fn top(&self) -> Self::Handle;
    fn children(&mut self, directory: &Self::Handle) -> io::Result<Vec<(Vec<u8>, Self::Handle)>>;
    fn inspect(&mut self, member: &Self::Handle) -> io::Result<Member>;
    /// The file's runs, back to back.
    fn open(&mut self, file: &Self::Handle, layout: &Layout) -> io::Result<Box<dyn Read>>;

    /// Why the inode with this identity must not be copied, if there is a reason.
    fn excludes(&self, _identity: Identity) -> Option<&'static str> {
        None
    }
}

/// A device and an inode number.
pub type Identity = (u64, u64);

pub struct Member {
    pub identity: Identity,
    pub links: u64,
    pub attributes: Attributes,
    pub body: Body,
}

pub fn walk<T: Tree>(tree: T, copier: &mut Copier<impl Sink>) -> Result<()> {
    let pending = vec![(TreePath::default(), tree.top())];
    let mut walk = Walk { tree, copier, pending, first_names: HashMap::new() };
    while let Some((path, handle)) = walk.pending.pop() {
        walk.visit(path, &handle)?;
    }
    Ok(())
}

struct Walk<'a, T: Tree, S> {
    tree: T,
    copier: &'a mut Copier<S>,
    pending: Vec<(TreePath, T::Handle)>,
    /// Under which name each inode with several was copied.
    first_names: HashMap<Identity, TreePath>,
}

impl<T: Tree, S: Sink> Walk<'_, T, S> {
    fn visit(&mut self, path: TreePath, handle: &T::Handle) -> Result<()> {
        let (Member { identity, links, attributes, body }, data) = match self.open(handle) {
            Ok(opened) => opened,
            Err(error) => {
                self.copier.fail(path, error);
                return Ok(());
            }
        };
        if let Some(reason) = self.tree.excludes(identity) {
            self.copier.ignore(path, reason);
            return Ok(());
        }
        let is_directory = matches!(body, Body::Directory);
        if !self.copier.add(Entry { path: path.clone(), attributes, body }, data)? {
            return Ok(());
        }
        if is_directory {
            if let Err(error) = self.enter(&path, handle) {
                self.copier.fail(path, error);
            }
        } else if links > 1 {
            self.first_names.entry(identity).or_insert(path);
        }
        Ok(())
    }

    fn open(&mut self, handle: &T::Handle) -> io::Result<(Member, Box<dyn Read>)> {
        let mut member = self.tree.inspect(handle)?;
        if let Some(first_name) = self.first_names.get(&member.identity) {
            member.body = Body::HardLink(first_name.clone());
        }
        let data = match &member.body {
            Body::File(layout) if self.tree.excludes(member.identity).is_none() => {
                self.open_file(handle, layout)?
            }
            _ => Box::new(io::empty()),
        };
        Ok((member, data))
    }

    fn open_file(&mut self, file: &T::Handle, layout: &Layout) -> io::Result<Box<dyn Read>> {
        // A tar stream cannot take a header back, so damage must be found before it is written.
        if !S::SURVIVES_FAILURE {
            let capacity = layout.data_len().min(BUFFER_SIZE as u64) as usize;
            let mut data = BufReader::with_capacity(capacity, self.tree.open(file, layout)?);
            io::copy(&mut data, &mut io::sink())?;
        }
        self.tree.open(file, layout)
    }

    fn enter(&mut self, path: &TreePath, directory: &T::Handle) -> io::Result<()> {
        let mut children = self.tree.children(directory)?;
        children.sort_unstable_by(|(a, _), (b, _)| b.cmp(a));
        for (name, handle) in children {
            match path.join(&name) {
                Ok(child) => self.pending.push((child, handle)),
                Err(error) => self.copier.fail(path, error),
            }
        }
        Ok(())
    }
}
