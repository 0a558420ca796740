//! Reading a stream into the inbox, and publishing it in one commit once it is whole.

use super::difference::{Difference, Version};
use super::graft::{Dictionary, Graft};
use super::inbox::{Inbox, Staged};
use super::stream::{self, Fill, Frame, Prologue, Reader, malformed};
use super::{Progress, failed};
use crate::error::{Errno, PoolError, Result, refuse, require};
use crate::format::{Epoch, Fact, PAGE, SAME_TIME};
use crate::log::is_name;
use crate::service::{catalog, snapshot, write_back};
use crate::{Escaped, Node, Pool, PoolErrorKind, Transaction};
use std::io::Read;

/// What was received.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReceiveReport {
    /// The new snapshot's name.
    pub snapshot: Vec<u8>,
    /// The inodes that it has created.
    pub new_inodes: u64,
    /// The whole pages of data that the stream had.
    pub data_bytes: u64,
}

/// The sender's nodes, as the inbox translates them.
struct Translations<'a, 't> {
    transaction: &'a Transaction<'t>,
    inbox: Inbox,
    base: Option<Epoch>,
    pages: u64,
}

impl Dictionary for Translations<'_, '_> {
    fn existing(&self, node: Node) -> Result<Node> {
        require(self.base.is_some() || node.ino == Node::ROOT.ino, Errno::EINVAL)?;
        self.inbox.translate(self.transaction, node)
    }

    fn source(&self, fill: Fill, count: u64) -> Result<(Node, u64)> {
        match (fill, self.base) {
            (Fill::Sent(page), _) if page.saturating_add(count) <= self.pages => {
                Ok((self.inbox.0, Inbox::index_of(page)))
            }
            (Fill::Base(node, index), Some(base)) => {
                Ok((self.existing(node)?.seen_in(base), index))
            }
            _ => Err(Errno::EINVAL),
        }
    }
}

fn cannot_receive(errno: Errno) -> PoolError {
    failed("receive", errno)
}

/// For a step that does what a record says.
fn refused_record(errno: Errno) -> PoolError {
    match errno.0 {
        libc::EBUSY | libc::EXDEV | libc::EDQUOT => cannot_receive(errno),
        libc::EIO | libc::ENOSPC | libc::EROFS | libc::EBADF => cannot_receive(errno),
        _ => malformed(),
    }
}

impl Pool {
    /// Reads a stream from [`Pool::send`], and makes its snapshot both a snapshot of this pool and
    /// its contents. Until then nothing shows. `progress` is as for sending.
    pub fn receive(
        &self,
        input: &mut dyn Read,
        progress: Progress<'_>,
    ) -> Result<ReceiveReport, PoolError> {
        let _turn = self.take_inbox()?;
        let (mut reader, prologue, resumes_at) = Reader::start(input)?;
        self.check_target(&prologue)?;
        let inbox = Inbox::open(self).map_err(cannot_receive)?;
        let stream = reader.position.digest;
        let mut staged = match (resumes_at, inbox.staged(self).map_err(cannot_receive)?) {
            (None, _) => {
                let mut staged = Staged { stream, ..Staged::default() };
                inbox.empty(self).map_err(cannot_receive)?;
                inbox
                    .keep(self, &mut staged, &Frame::default(), reader.position)
                    .map_err(cannot_receive)?;
                staged
            }
            (Some(frames), Some(staged))
                if (staged.stream, staged.position.frames) == (stream, frames) =>
            {
                staged
            }
            _ => refuse!(
                Stream,
                "the stream resumes a transfer that this pool does not have; send it without a token"
            ),
        };
        reader.position = staged.position;

        let outcome = self
            .stage(&mut reader, inbox, &mut staged, &mut |done| {
                progress(done, prologue.bytes.max(done))
            })
            .and_then(|()| self.publish(&prologue, inbox, staged));
        outcome.map_err(|error| {
            let token = staged.position;
            let advice = format!(
                "the pool's files are unchanged, and \"pmfs send --resume {token}\" goes on from \
                 here, or \"pmfs receive --abort\" frees what has arrived"
            );
            PoolError::new(error.kind, format!("{error}; {advice}"))
        })
    }

    /// The token with which a sender can go on where the last stream ended, if that failed.
    pub fn resume_token(&self) -> Result<Option<String>> {
        let Some(inbox) = self.find_inbox()? else { return Ok(None) };
        Ok(Inbox(inbox).staged(self)?.map(|staged| staged.position.to_string()))
    }

    /// Frees what has arrived of such a stream.
    pub fn abort_receive(&self) -> Result<(), PoolError> {
        let _turn = self.take_inbox()?;
        let inbox = self.find_inbox().map_err(cannot_receive)?;
        inbox
            .map_or(Ok(()), |inbox| Inbox(inbox).empty(self))
            .map_err(|errno| PoolError::io("free the stream", errno))
    }

    fn take_inbox(&self) -> Result<parking_lot::MutexGuard<'_, ()>, PoolError> {
        require(!self.is_read_only(), Errno::EROFS).map_err(cannot_receive)?;
        require(!Transaction::is_running(), Errno::EDEADLK).map_err(cannot_receive)?;
        let busy = || PoolError::new(PoolErrorKind::Busy, "the pool is receiving another stream");
        self.shared.receiving.try_lock().ok_or_else(busy)
    }

    /// Makes sure that the pool holds just what the stream builds on. Returns its copy of the base.
    fn check_target(&self, prologue: &Prologue) -> Result<Option<Epoch>, PoolError> {
        let (timeline, name) = (self.engine().cache().timeline(), Escaped(&prologue.name));
        if !is_name(&prologue.name) {
            return Err(malformed());
        } else if timeline.named(&prologue.name).is_some() {
            refuse!(Occupied, "the pool has a snapshot \"{name}\" already");
        }
        self.gather_stores().and_then(|()| self.sync_all()).map_err(cannot_receive)?;
        let Some((base_name, base_id)) = &prologue.base else {
            let root = Version::of(self, Node::ROOT).map_err(cannot_receive)?;
            if root.is_none_or(|root| !root.names.is_empty() || !root.xattrs.is_empty()) {
                refuse!(
                    Occupied,
                    "the pool has files of its own, and the stream is a whole snapshot; receive \
                     it into an empty pool, or send only its difference with --base"
                );
            }
            return Ok(None);
        };

        let copy_of_base = |fact| match fact {
            Fact::Received { epoch, origin } if origin == *base_id => timeline.at(epoch),
            _ => None,
        };
        let received = catalog::facts(self.engine(), b'O').map_err(cannot_receive)?;
        let Some(base) = received.into_iter().rev().find_map(copy_of_base) else {
            refuse!(
                Stream,
                "wrong base: the stream builds on the sender's snapshot \"{}\", which this pool has \
                 not received or no longer has",
                Escaped(base_name)
            );
        };
        let differences = self.differences(Some(base.epoch), Epoch(0), &mut |_, _| true);
        let differences = differences.map_err(cannot_receive)?;
        if !differences.iter().all(Difference::is_slight) {
            let changes = self.changes(&differences, base.epoch, Epoch(0)).unwrap_or_default();
            let example = changes
                .first()
                .map_or(String::new(), |it| format!(", as in {}", Escaped(&it.path)));
            let (shown, is_newest) = (
                Escaped(&base.name),
                timeline.snapshots.last().map(|it| it.epoch) == Some(base.epoch),
            );
            let or_newer = if is_newest { "" } else { ", or send a newer base" };
            refuse!(
                Stream,
                "the pool has changed since the base \"{shown}\"{example}; roll it back to that \
                 snapshot{or_newer}"
            );
        }
        Ok(Some(base.epoch))
    }

    fn stage(
        &self,
        reader: &mut Reader<'_>,
        inbox: Inbox,
        staged: &mut Staged,
        progress: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(), PoolError> {
        let mut frame = Frame::default();
        loop {
            require(progress(staged.pages * PAGE), Errno::ECANCELED).map_err(cannot_receive)?;
            reader.next(&mut frame)?;
            if frame.is_empty() {
                return Ok(());
            }
            inbox.keep(self, staged, &frame, reader.position).map_err(cannot_receive)?;
        }
    }

    fn publish(
        &self,
        prologue: &Prologue,
        inbox: Inbox,
        staged: Staged,
    ) -> Result<ReceiveReport, PoolError> {
        let engine = self.engine();
        self.gather_stores().map_err(cannot_receive)?;
        let _unbuffered = write_back::bypass(engine).map_err(|stop| cannot_receive(stop.into()))?;
        engine.store().watch_for_changes();
        let base = self.check_target(prologue)?;

        let transaction = &self.begin().map_err(cannot_receive)?;
        let translations = Translations { transaction, inbox, base, pages: staged.pages };
        let mut graft = Graft::new(transaction, &translations);
        for records in inbox.records(transaction, staged) {
            for record in stream::records(&records.map_err(cannot_receive)?) {
                graft.apply(record?).map_err(refused_record)?;
            }
        }
        let copies = graft.finish(SAME_TIME).map_err(refused_record)?;
        let emptied = if base.is_some() {
            inbox.empty(transaction)
        } else {
            inbox.forget_translations(transaction)
        };
        emptied
            .and_then(|()| inbox.add_translations(transaction, &copies))
            .map_err(refused_record)?;

        match transaction
            .commit_by(|op| snapshot::commit_as_copy(engine, op, &prologue.name, prologue.id))
        {
            Err(Errno::ESTALE) => {
                refuse!(Stream, "the pool has changed while the stream was being published")
            }
            committed => committed.map_err(cannot_receive)?,
        }
        let (new_inodes, data_bytes) = (copies.len() as u64, staged.pages * PAGE);
        Ok(ReceiveReport { snapshot: prologue.name.clone(), new_inodes, data_bytes })
    }
}
