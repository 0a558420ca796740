//! An inode's extended attributes, and their total size. The catalog has very many.

use std::collections::BTreeMap;
use std::ops::Deref;

#[derive(Clone, Default)]
pub struct Xattrs {
    values: BTreeMap<Box<[u8]>, Vec<u8>>,
    bytes: usize,
}

impl Xattrs {
    pub const NONE: Xattrs = Xattrs { values: BTreeMap::new(), bytes: 0 };

    /// Of all names and values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps `offset` bytes of the value, and appends `part`.
    pub fn set(&mut self, name: &[u8], offset: usize, part: &[u8]) {
        let mut value = self.remove(name).unwrap_or_default();
        value.truncate(offset);
        value.extend_from_slice(part);
        self.bytes += name.len() + value.len();
        self.values.insert(name.into(), value);
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        self.values.remove(name).inspect(|value| self.bytes -= name.len() + value.len())
    }
}

impl Deref for Xattrs {
    type Target = BTreeMap<Box<[u8]>, Vec<u8>>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}
