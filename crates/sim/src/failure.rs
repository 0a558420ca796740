//! Why a check failed, and on which image.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

/// A failure lists this many lost stores, and counts the rest.
const LOSSES_SHOWN: usize = 12;

/// A check's complaint, with the cut or kill that led to it.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What happened and when, such as "power cut before fence 3 (Commit)".
    pub moment: String,
    /// The stores that had been made but did not survive whole.
    pub lost: Vec<String>,
    /// What the check said.
    pub complaint: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.moment)?;
        if self.lost.is_empty() {
            writeln!(f, "  no store was lost")?;
        }
        for loss in self.lost.iter().take(LOSSES_SHOWN) {
            writeln!(f, "  lost {loss}")?;
        }
        if self.lost.len() > LOSSES_SHOWN {
            writeln!(f, "  and {} more stores", self.lost.len() - LOSSES_SHOWN)?;
        }
        f.write_str(&self.complaint)
    }
}

impl std::error::Error for Failure {}

/// So that a check can pass on the failure of a second cut with `?`.
impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.to_string()
    }
}

/// Runs `check`, and turns a panic into its complaint.
pub fn catch_panic<T>(check: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(format!("panicked: {}", text.unwrap_or("(no message)")))
    })
}
