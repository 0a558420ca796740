//! The four Filebench personalities, as tables.

use super::content::KIB;

pub struct Personality {
    pub name: &'static str,
    /// At full scale.
    pub files: usize,
    pub mean_size: usize,
    /// Entries to a directory; `None` puts all files in one.
    pub width: Option<usize>,
    /// One loop. Each step but `Log` opens and closes its file, and `Create` and `Start` reuse the
    /// name that `Delete` freed.
    pub flow: &'static [Flow],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Delete,
    Stat,
    /// Creates a file and writes it whole.
    Create,
    /// Creates a file and appends to it.
    Start,
    StartAndSync,
    Append,
    /// Reads a file whole.
    Read,
    ReadAppendAndSync,
    /// Appends to a log that stays open.
    Log,
}

impl Flow {
    /// In the order of the variants.
    pub const NAMES: &[&str] = &[
        "delete",
        "stat",
        "create, write",
        "create, append",
        "create, append, fsync",
        "append",
        "read",
        "read, append, fsync",
        "append to log",
    ];
}

pub const MEAN_APPEND: usize = 16 * KIB;

pub const FILESERVER: Personality = Personality {
    name: "fileserver",
    files: 500_000,
    mean_size: 128 * KIB,
    width: Some(20),
    flow: &[Flow::Delete, Flow::Stat, Flow::Create, Flow::Append, Flow::Read],
};

pub const VARMAIL: Personality = Personality {
    name: "varmail",
    files: 1_000_000,
    mean_size: 32 * KIB,
    width: None,
    flow: &[Flow::Delete, Flow::StartAndSync, Flow::ReadAppendAndSync, Flow::Read],
};

pub const WEBSERVER: Personality = Personality {
    name: "webserver",
    files: 500_000,
    mean_size: 64 * KIB,
    width: Some(20),
    flow: &{
        let mut flow = [Flow::Read; 11];
        flow[10] = Flow::Log;
        flow
    },
};

pub const WEBPROXY: Personality = Personality {
    name: "webproxy",
    files: 1_000_000,
    mean_size: 32 * KIB,
    width: None,
    flow: &[Flow::Delete, Flow::Start, Flow::Read, Flow::Read, Flow::Read, Flow::Read, Flow::Read],
};

pub const PERSONALITIES: [&Personality; 4] = [&FILESERVER, &VARMAIL, &WEBSERVER, &WEBPROXY];

impl Personality {
    pub fn path_of(&self, index: usize, files: usize) -> String {
        let mut path = format!("f{index:07}");
        if let Some(width) = self.width {
            let (mut directory, mut directories) = (index / width, files.div_ceil(width));
            while directories > 1 {
                path = format!("d{:02}/{path}", directory % width);
                (directory, directories) = (directory / width, directories.div_ceil(width));
            }
        }
        format!("set/{path}")
    }

    /// Gamma distributed with shape 1.5: an exponential plus half a squared normal.
    pub fn draw_size(&self, rng: &mut fastrand::Rng) -> usize {
        let mut exponential = || -(1.0 - rng.f64()).ln();
        let (first, second) = (exponential(), exponential());
        let gamma = first + second * (std::f64::consts::TAU * rng.f64()).cos().powi(2);
        (gamma / 1.5 * self.mean_size as f64) as usize + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{HashMap, HashSet};
    use std::path::{Path, PathBuf};

    #[test]
    fn sizes_average_the_stated_mean() {
        let mut rng = fastrand::Rng::with_seed(1);
        let total: usize = (0..20_000).map(|_| FILESERVER.draw_size(&mut rng)).sum();
        assert!((total / 20_000).abs_diff(FILESERVER.mean_size) < 3 * KIB);
    }

    #[test]
    fn no_directory_is_wider_than_stated() {
        let mut children: HashMap<PathBuf, HashSet<PathBuf>> = HashMap::new();
        for path in (0..8192).map(|index| FILESERVER.path_of(index, 8192)) {
            for child in Path::new(&path).ancestors() {
                let Some(parent) = child.parent() else { break };
                children.entry(parent.into()).or_default().insert(child.into());
            }
        }
        assert_eq!(children.values().map(HashSet::len).max(), Some(20));
    }
}
