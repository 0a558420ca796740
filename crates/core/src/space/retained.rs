//! What has died, and is kept because a snapshot sees it.

use crate::format::{Epoch, Page};
use std::ops::Range;

/// Each with the epochs in which it lived.
#[derive(Default)]
pub struct Retained {
    pub pages: Vec<(Page, Range<Epoch>)>,
    pub inodes: Vec<(u64, Range<Epoch>)>,
}

impl Retained {
    pub fn append(&mut self, other: &mut Retained) {
        self.pages.append(&mut other.pages);
        self.inodes.append(&mut other.inodes);
    }
}
