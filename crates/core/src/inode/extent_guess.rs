//! Guesses where a page lies, from where its neighbours were put.

use crate::format::Page;

/// The extent that most of a leaf's latest pages belong to, found by a running majority vote.
///
/// It lies in the leaf's parent, which is usually cached when the leaf is not. So a read can fetch
/// the page while it waits for the leaf to say whether that was the right one.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed)]
pub struct ExtentGuess {
    /// Where the leaf's first page would lie in that extent, modulo the range of page numbers.
    origin: u32,
    lead: u8,
}

impl ExtentGuess {
    /// Counts a page that has been put at `position` in the leaf.
    #[inline(always)]
    pub fn note(&mut self, position: usize, page: Page) {
        let origin = page.0.wrapping_sub(position as u32);
        *self = match self.lead {
            0 => ExtentGuess { origin, lead: 1 },
            lead if origin == self.origin => ExtentGuess { origin, lead: lead.saturating_add(1) },
            lead => ExtentGuess { lead: lead - 1, ..*self },
        }
    }

    /// `None` unless several pages agree.
    #[inline]
    pub fn guess(self, position: usize) -> Option<Page> {
        (self.lead > 1).then(|| Page(self.origin.wrapping_add(position as u32)))
    }
}
