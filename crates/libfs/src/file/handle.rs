//! Opening a file without its path.

use pmfs_core::Node;

/// Names one file for as long as it exists, like the handles of `name_to_handle_at`.
///
/// [`Metadata::handle`](crate::Metadata::handle) gives one, and
/// [`OpenOptions::open_handle`](crate::OpenOptions::open_handle) opens it. It means nothing in
/// another pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileHandle(pub(crate) Node);

impl FileHandle {
    /// The handle in a form that can be stored.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0.generation) << 64 | u128::from(self.0.ino)).to_le_bytes()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self(Node { ino: both as u64, generation: (both >> 64) as u64 })
    }
}
