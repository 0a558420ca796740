//! What a check found, and what it did about it.

use serde::Serialize;
use std::{collections::HashSet, fmt};

/// The outcome of a check.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Sums up the problems.
    pub status: Status,
    /// The pool's identifier.
    pub uuid: String,
    /// The pool's label.
    pub label: String,
    /// The pool was not closed cleanly. That is no problem: the next open recovers it.
    pub needs_recovery: bool,
    /// The inodes that have a name in the present tree, the root included.
    pub inodes: u64,
    /// The directories among them.
    pub directories: u64,
    /// The snapshots, each of which was checked like the present tree.
    pub snapshots: u64,
    /// The bytes that can hold data, logs and inodes.
    pub total_bytes: u64,
    /// Those of them that do.
    pub used_bytes: u64,
    /// The first [`Report::MAX_PROBLEMS`] problems, in the order in which they were found.
    pub problems: Vec<Problem>,
    /// How many more there were.
    pub unlisted_problems: u64,
}

impl Report {
    /// The most problems that a report lists.
    pub const MAX_PROBLEMS: usize = 100_000;

    /// Whether the check found nothing wrong.
    pub fn is_clean(&self) -> bool {
        self.status == Status::Clean
    }

    /// Joins the report from before a repair with the one from `after` it.
    pub(crate) fn followed_by(mut self, mut after: Report) -> Report {
        let identity = |problem: &Problem| (problem.inode, problem.description.clone());
        let before: HashSet<_> = self.problems.iter().map(identity).collect();
        let remaining: HashSet<_> = after.problems.iter().map(identity).collect();
        for problem in &mut self.problems {
            problem.repaired = !remaining.contains(&identity(problem));
        }
        after.problems.retain(|problem| !before.contains(&identity(problem)));
        self.problems.append(&mut after.problems);
        let excess = self.problems.len().saturating_sub(Report::MAX_PROBLEMS);
        self.problems.truncate(Report::MAX_PROBLEMS);
        Report {
            status: after.status.max(Status::Repaired),
            problems: self.problems,
            unlisted_problems: self.unlisted_problems.max(after.unlisted_problems) + excess as u64,
            ..after
        }
    }
}

/// One line for each problem, then a summary.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in &self.problems {
            writeln!(f, "{problem}")?;
        }
        if self.unlisted_problems > 0 {
            writeln!(f, "and {} more problems", self.unlisted_problems)?;
        }
        let Report { status, inodes, snapshots, used_bytes, total_bytes, .. } = self;
        write!(f, "{status}: {inodes} inodes, {snapshots} snapshots, ")?;
        write!(f, "{used_bytes} of {total_bytes} bytes in use")
    }
}

/// The state in which a check left the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Nothing was wrong.
    #[default]
    Clean,
    /// The pool is consistent again. The problems say whether anything was lost.
    Repaired,
    /// Problems remain.
    Damaged,
}

impl Status {
    /// The exit status that fsck(8) prescribes: 0, 1 or 4. A check that fails to run exits with 8.
    pub fn exit_code(self) -> u8 {
        match self {
            Status::Clean => 0,
            Status::Repaired => 1,
            Status::Damaged => 4,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Status::Clean => "clean",
            Status::Repaired => "repaired",
            Status::Damaged => "damaged",
        })
    }
}

/// One thing that is wrong with a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The structure that it is in.
    pub kind: ProblemKind,
    /// The inode that it concerns.
    pub inode: Option<u64>,
    /// A path of that inode, with unprintable bytes escaped.
    pub path: Option<String>,
    /// What is wrong.
    pub description: String,
    /// What a repair does about it.
    pub remedy: String,
    /// No repair can bring back what was there.
    pub loses_data: bool,
    /// The remedy has been applied.
    pub repaired: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.inode) {
            (Some(path), _) => write!(f, "{path}: ")?,
            (None, Some(inode)) => write!(f, "inode {inode}: ")?,
            (None, None) => {}
        }
        let state = if self.repaired { "done" } else { "to do" };
        write!(f, "{} ({state}: {})", self.description, self.remedy)
    }
}

/// The structures that a problem can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// A superblock.
    Superblock,
    /// A lane's commit word.
    Lane,
    /// One copy of a head or of a log entry, while the other is whole.
    Mirror,
    /// A log that is lost in both copies, or says something impossible.
    Log,
    /// The list of slot groups, snapshots and retired pages.
    Catalog,
    /// Names, link counts and parents.
    Tree,
    /// A page with several owners that cannot be shared.
    Space,
    /// The record of free space that a clean close leaves.
    Checkpoint,
    /// A page of a file, or its twin or parity.
    Data,
}
