//! The steps of a thread's transaction so far, to make them again if the server is restarted.
//!
//! The closure has acted on their answers. So it can go on only if the successor gives the same.

use std::hash::{Hash, Hasher};
use std::time::{Duration, SystemTime};

use pmfs_core::{Result, Stat, Time};
use twox_hash::XxHash3_64;

use super::Request;
use crate::calls::{Bulk, Code};
use crate::read_dir::Listed;

/// A longer transaction does not survive a restart.
const MAX_BYTES: usize = 256 << 20;
/// So much memory stays for the next.
const KEPT_BYTES: usize = 1 << 20;
/// The pool's clock lags by no more than this.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Script {
    transaction: Option<Transaction>,
    /// The head and the input of each step.
    bytes: Vec<u8>,
    /// The lengths of those, and the digest of the answer.
    steps: Vec<(usize, usize, u64)>,
}

struct Transaction {
    may_wait: bool,
    began: Time,
    is_too_long: bool,
    /// A restart has undone it for good.
    is_lost: bool,
}

pub(super) struct Step<'a> {
    pub head: &'a [u8],
    pub input: &'a [u8],
    pub digest: u64,
}

impl Script {
    pub fn is_open(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn may_wait(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.may_wait)
    }

    #[inline]
    pub fn is_lost(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.is_lost)
    }

    /// Whether the request is for a transaction that no server has.
    #[inline]
    pub fn is_lost_for(&self, request: Request) -> bool {
        self.is_lost() && !matches!(request, Request::Call { is_step: false, .. })
    }

    pub fn lose(&mut self) {
        self.transaction.iter_mut().for_each(|transaction| transaction.is_lost = true);
    }

    pub fn close(&mut self) {
        self.transaction = None;
        self.forget_steps();
    }

    fn forget_steps(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.steps.clear();
        self.steps.shrink_to(KEPT_BYTES / size_of::<(usize, usize, u64)>());
    }

    /// Call with each request that has been answered.
    #[inline]
    pub fn follow(&mut self, request: Request, head: &[u8], bulk: &Bulk<'_>, answer: &[u8]) {
        match request {
            Request::Begin { may_wait }
                if postcard::from_bytes(answer) == Ok(Result::<()>::Ok(())) =>
            {
                let began = Time::from(SystemTime::now() - TICK);
                let (is_too_long, is_lost) = (false, false);
                self.transaction = Some(Transaction { may_wait, began, is_too_long, is_lost });
            }
            Request::Call { is_step: true, .. } => self.add(head, bulk, answer),
            Request::Commit | Request::Abort => self.close(),
            _ => {}
        }
    }

    fn add(&mut self, head: &[u8], bulk: &Bulk<'_>, answer: &[u8]) {
        let Some(transaction) = &mut self.transaction else { return };
        transaction.is_too_long |= self.bytes.len() + bulk.input.len() > MAX_BYTES;
        if transaction.is_too_long || transaction.is_lost {
            return self.forget_steps();
        }
        let output = match &bulk.whole {
            Some(whole) => &whole[whole.len() - bulk.filled..],
            None => &bulk.output[..bulk.filled],
        };
        self.steps.push((head.len(), bulk.input.len(), self.digest(head, answer, output)));
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(bulk.input);
    }

    /// `None` if they were too long to keep.
    pub fn steps(&self) -> Option<impl Iterator<Item = Step<'_>>> {
        let mut rest = &self.bytes[..];
        let next = move |&(head_len, input_len, digest)| {
            let (head, input);
            (head, rest) = rest.split_at(head_len);
            (input, rest) = rest.split_at(input_len);
            Step { head, input, digest }
        };
        self.transaction.as_ref().filter(|it| !it.is_too_long).map(|_| self.steps.iter().map(next))
    }

    /// Of all in a step's answer that a second run must repeat. That is not the times which the
    /// transaction itself sets, nor the numbers of the inodes that it makes.
    pub fn digest(&self, head: &[u8], answer: &[u8], output: &[u8]) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        let code = postcard::from_bytes::<(Request, Code)>(head).map(|(_, code)| code);
        if let (Ok(Code::Describe | Code::DescribeEntry), Some(transaction)) =
            (&code, &self.transaction)
            && let Ok(Ok(stat)) = postcard::from_bytes::<Result<Stat>>(answer)
        {
            let Stat { node, kind, size, permissions, links, uid, gid, .. } = stat;
            let times = [stat.born, stat.modified]
                .map(|time| SystemTime::from(time.min(transaction.began)));
            let node = (stat.born < transaction.began).then_some(node);
            (node, kind, size, permissions, links, uid, gid, times).hash(&mut hasher);
        } else if let Ok(Code::List) = code
            && let Ok(Ok(entries)) = postcard::from_bytes::<Result<Vec<Listed>>>(answer)
        {
            entries.iter().for_each(|entry| (&entry.name, entry.kind).hash(&mut hasher));
        } else {
            (answer, XxHash3_64::oneshot(output)).hash(&mut hasher);
        }
        hasher.finish()
    }
}
