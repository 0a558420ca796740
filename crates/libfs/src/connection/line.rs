//! One thread's channel to the server, which it replaces when the server is restarted.

use std::mem::ManuallyDrop;

use pmfs_core::{Errno, Result};
use pmfs_link::channel::{AsClient, Got};
use pmfs_link::{Channel, Invitation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::script::Script;
use super::{NOT_CONNECTED, Request, forks, links};
use crate::calls::{Bulk, MALFORMED};
use crate::server::limits::MAX_HEAD;

/// The error of a transaction that could not be made again after a restart.
const UNDONE: Errno = Errno(libc::ECONNRESET);

pub(super) struct Line {
    pub connection: u64,
    forks: u64,
    /// Whether the server may have a successor.
    is_kept: bool,
    channel: ManuallyDrop<Channel>,
    request: Vec<u8>,
    answer: Vec<u8>,
    script: Script,
}

impl Drop for Line {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // A forked child lacks the memory, and something else may lie there by now.
        if self.is_ours() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.channel) };
        }
    }
}

impl Line {
    pub fn open(connection: u64, is_kept: bool) -> Result<Line> {
        let channel = ManuallyDrop::new(links::handshake(connection, Invitation::open_channel)?);
        let (request, answer, script) = (vec![0; MAX_HEAD], Vec::new(), Script::default());
        Ok(Line { connection, forks: forks(), is_kept, channel, request, answer, script })
    }

    /// False in a forked child.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.forks == forks()
    }

    /// Whether a new line would do as well.
    pub fn is_spent(&self) -> bool {
        !self.is_ours() || self.channel.is_closed() && !self.script.is_open()
    }

    /// Sends `request`, with `call` after it. The outer error means that the line is of no more use.
    #[inline]
    pub fn ask<A: DeserializeOwned>(
        &mut self,
        request: Request,
        call: &impl Serialize,
        bulk: &mut Bulk<'_>,
    ) -> Result<Result<A>> {
        let mut head = std::mem::take(&mut self.request);
        let outcome = match postcard::to_slice(&(request, call), &mut head) {
            Ok(head) => self.deliver(request, head, bulk),
            // Only a path can make it so long.
            Err(_) => self.answer_with(Err(Errno(libc::ENAMETOOLONG))),
        };
        self.request = head;
        outcome.map(|()| self.decode())
    }

    #[inline]
    fn decode<A: DeserializeOwned>(&self) -> Result<A> {
        postcard::from_bytes::<Result<A>>(&self.answer).unwrap_or(Err(MALFORMED))
    }

    #[inline]
    fn deliver(&mut self, request: Request, head: &[u8], bulk: &mut Bulk<'_>) -> Result<()> {
        let number = self.channel.next_number();
        if self.script.is_lost_for(request) {
            return self.answer_as_undone(request);
        } else if self.exchange(head, bulk).is_err() {
            self.repeat(request, number, head, bulk)?;
        }
        if self.is_kept {
            self.script.follow(request, head, bulk, &self.answer);
        }
        Ok(())
    }

    /// Sends a request again, to the successor of the server that did not answer it.
    #[cold]
    fn repeat(
        &mut self,
        request: Request,
        number: u64,
        head: &[u8],
        bulk: &mut Bulk<'_>,
    ) -> Result<()> {
        while self.is_kept && links::is_open(self.connection) {
            *self.channel = links::handshake(self.connection, Invitation::open_channel)?;
            match self.announce(request, number) {
                Ok(()) if self.script.is_lost_for(request) => {
                    return self.answer_as_undone(request);
                }
                Ok(()) if self.exchange(head, bulk).is_ok() => return Ok(()),
                _ => {}
            }
        }
        Err(NOT_CONNECTED)
    }

    /// Brings a new channel to where the old one was before the request with this number.
    fn announce(&mut self, request: Request, number: u64) -> Got<()> {
        let took_effect = self.tell(Request::Repeat { number })? == Ok(true);
        let has_committed = took_effect && matches!(request, Request::Commit);
        if !self.script.is_open() || self.script.is_lost() || has_committed {
            return Ok(());
        }
        let script = std::mem::take(&mut self.script);
        let is_same = self.replay(&script);
        self.script = script;
        if !is_same? {
            self.script.lose();
            // First, so that the other clients stop giving way.
            _ = self.tell::<bool>(Request::Repeat { number: self.channel.next_number() })?;
            _ = self.tell::<bool>(Request::Abort)?;
        }
        self.tell::<bool>(Request::Repeat { number }).map(drop)
    }

    /// Makes a transaction's steps again. Tells whether each has the answer that it had.
    fn replay(&mut self, script: &Script) -> Got<bool> {
        let resumed = self.tell::<()>(Request::Resume { may_wait: script.may_wait() })?;
        let Some(steps) = script.steps().filter(|_| resumed.is_ok()) else { return Ok(false) };
        for step in steps {
            let mut output = Vec::new();
            let mut bulk = Bulk { input: step.input, ..Bulk::onto(&mut output) };
            self.exchange(step.head, &mut bulk)?;
            if script.digest(step.head, &self.answer, &output) != step.digest {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A transaction that can run its closure again is told that it had to yield.
    fn answer_as_undone(&mut self, request: Request) -> Result<()> {
        let outcome = match request {
            Request::Commit if !self.script.may_wait() => Ok(false),
            Request::Abort => Ok(false),
            _ => Err(UNDONE),
        };
        if matches!(request, Request::Commit | Request::Abort) {
            self.script.close();
        }
        self.answer_with(outcome)
    }

    fn answer_with(&mut self, outcome: Result<bool>) -> Result<()> {
        self.answer = postcard::to_stdvec(&outcome).map_err(|_| MALFORMED)?;
        Ok(())
    }

    fn tell<A: DeserializeOwned>(&mut self, request: Request) -> Got<Result<A>> {
        let head = postcard::to_stdvec(&request).unwrap_or_default();
        self.exchange(&head, &mut Bulk::default()).map(|()| self.decode())
    }

    /// Leaves the length of the answer's body in `bulk.filled`.
    #[inline]
    fn exchange(&mut self, head: &[u8], bulk: &mut Bulk<'_>) -> Got<()> {
        let patience = &mut AsClient(|| links::is_open(self.connection));
        self.channel.send(head, bulk.input.len(), [bulk.input], patience)?;

        let mut answer = self.channel.receive(patience)?;
        bulk.filled = answer.body_len as usize;
        self.answer.resize(answer.head_len as usize, 0);
        answer.read_head(&mut self.answer, patience)?;
        if let Some(whole) = &mut bulk.whole {
            let start = whole.len();
            whole.resize(start + bulk.filled, 0);
            answer.read(&mut whole[start..], patience).inspect_err(|_| whole.truncate(start))
        } else {
            answer.read(&mut bulk.output[..bulk.filled], patience)
        }
    }
}
