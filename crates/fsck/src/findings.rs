//! Collects problems, and the stores that put a damaged copy right.

use crate::{Problem, ProblemKind, Report};
use pmfs_core::format::{Address, Page};
use std::collections::HashSet;

/// Restores one copy of something from another. It changes nothing that the pool says.
pub enum Mend {
    Lines {
        address: Address,
        bytes: Vec<u8>,
    },
    /// Whichever of a page and its redundancy does not agree with `crc`.
    Data {
        page: Page,
        crc: u32,
    },
}

/// What a remedy costs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// A copy is restored from another.
    Copy,
    /// Metadata is rewritten as the text says, and nothing is lost.
    Rewrite(&'static str),
    /// The same, but what was there is gone.
    Salvage(&'static str),
    /// Only the user can choose what takes the place of lost bytes.
    Overwrite,
}

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    pub unlisted: u64,
    /// Also holds what a crash left half written, which is no problem.
    pub mends: Vec<Mend>,
    /// Some remedy changes what the pool says, so its checkpoint must go.
    pub rewrites: bool,
    /// Some metadata is lost.
    pub salvages: bool,
    copies: bool,
    mended_data: HashSet<(Page, u32)>,
}

impl Findings {
    pub fn add(
        &mut self,
        kind: ProblemKind,
        inode: Option<u64>,
        description: impl Into<String>,
        remedy: Remedy,
    ) -> Option<&mut Problem> {
        self.copies |= remedy == Remedy::Copy;
        self.rewrites |= matches!(remedy, Remedy::Rewrite(_) | Remedy::Salvage(_));
        self.salvages |= matches!(remedy, Remedy::Salvage(_));
        if self.problems.len() == Report::MAX_PROBLEMS {
            self.unlisted += 1;
            return None;
        }
        let (remedy, loses_data) = match remedy {
            Remedy::Copy => ("restore it from the redundant copy", false),
            Remedy::Rewrite(text) => (text, false),
            Remedy::Salvage(text) => (text, true),
            Remedy::Overwrite => ("overwrite those bytes, or delete what holds them", true),
        };
        let (description, remedy) = (description.into(), remedy.into());
        let problem =
            Problem { kind, inode, path: None, description, remedy, loses_data, repaired: false };
        self.problems.push(problem);
        self.problems.last_mut()
    }

    /// One mend serves every reference to the page.
    pub fn mend_data(&mut self, page: Page, crc: u32) {
        if self.mended_data.insert((page, crc)) {
            self.mends.push(Mend::Data { page, crc });
        }
    }

    /// Whether a repair has anything to do.
    pub fn has_remedies(&self) -> bool {
        self.copies || self.rewrites
    }
}
