//! Paths made ahead of time, and packed, so that getting the next one costs next to nothing.

use crate::harness::interrupt;
use crate::peers::volume::{Open, Volume};
use anyhow::Result;
use std::ops::Index;
use std::path::Path;

pub struct Paths {
    text: String,
    bounds: Vec<usize>,
}

impl Paths {
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        (0..self.len()).map(|index| &self[index])
    }

    pub fn make_parents(&self, volume: &Volume) -> Result<()> {
        let mut made = None;
        for parent in self.iter().filter_map(Path::parent) {
            if made.replace(parent) != Some(parent) {
                volume.make_directories(parent)?;
            }
        }
        Ok(())
    }

    /// Creates every file, and the directories above them.
    pub fn create(&self, volume: &Volume, contents: &[u8]) -> Result<()> {
        self.make_parents(volume)?;
        for path in self.iter() {
            interrupt::check()?;
            let file = volume.open(path, Open::Create)?;
            file.write_at(contents, 0)?;
        }
        Ok(())
    }

    /// `count` files, a thousand to a directory.
    pub fn tree(count: usize) -> Paths {
        (0..count).map(path_in_tree).collect()
    }
}

pub fn path_in_tree(index: usize) -> String {
    format!("tree/d{:04}/f{index:07}", index / 1000)
}

impl FromIterator<String> for Paths {
    fn from_iter<I: IntoIterator<Item = String>>(paths: I) -> Paths {
        let (mut text, mut bounds) = (String::new(), vec![0]);
        for path in paths {
            text.push_str(&path);
            bounds.push(text.len());
        }
        Paths { text, bounds }
    }
}

impl Index<usize> for Paths {
    type Output = Path;

    #[inline]
    fn index(&self, index: usize) -> &Path {
        Path::new(&self.text[self.bounds[index]..self.bounds[index + 1]])
    }
}
