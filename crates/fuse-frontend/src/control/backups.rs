//! The caller's end of the jobs that compare, send, receive and restore snapshots.

use std::io::{self, Read, Write};
use std::path::Path;

use pmfs_core::{Change, ReceiveReport, SendOptions, SendReport};
use serde::de::DeserializeOwned;

use super::Control;
use super::job::Report;
use super::protocol::{FRAME, PULL, PUSH, Refusal, Request};

/// A transfer asks for the job's progress after so many frames.
const FRAMES_PER_POLL: u64 = 256;

/// These run beside any other job, and are cancelled like a scrub. They are as
/// [`Pool`](pmfs_core::Pool)'s own.
impl Control {
    /// What has changed from one snapshot to another, or to the present.
    pub fn diff(
        &self,
        old: &[u8],
        new: Option<&[u8]>,
        progress: Report<'_>,
    ) -> io::Result<Vec<Change>> {
        self.run_explained(
            &Request::StartDiff { old: old.into(), new: new.map(Into::into) },
            progress,
        )
    }

    /// Makes the directory at `path`, from the pool's root, what it was in a snapshot.
    pub fn restore(&self, snapshot: &[u8], path: &Path, progress: Report<'_>) -> io::Result<()> {
        let request = Request::StartRestore { snapshot: snapshot.into(), path: path.into() };
        self.run_explained(&request, progress)
    }

    /// Writes a snapshot as a stream.
    pub fn send(
        &self,
        options: &SendOptions,
        out: &mut dyn Write,
        progress: Report<'_>,
    ) -> io::Result<SendReport> {
        self.transfer(&Request::StartSend(options.clone()), progress, |frame| {
            let bytes = self.exchange(PULL, frame)?;
            let written = if bytes.is_empty() { out.flush() } else { out.write_all(bytes) };
            // Part of the frame may have been written, so there is no trying again.
            written.map(|()| !bytes.is_empty()).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => io::Error::other(error),
                _ => error,
            })
        })
    }

    /// Makes a stream's snapshot both a snapshot of the pool and its contents.
    pub fn receive(&self, input: &mut dyn Read, progress: Report<'_>) -> io::Result<ReceiveReport> {
        let mut pending = None;
        self.transfer(&Request::StartReceive, progress, |frame| {
            let len = pending.map_or_else(|| input.read(&mut frame[2..]), Ok)?;
            frame[..2].copy_from_slice(&(len as u16).to_le_bytes());
            pending = Some(len);
            match self.exchange(PUSH, frame) {
                // The job has ended, and says why.
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET)) =>
                {
                    Ok(false)
                }
                pushed => pushed.map(|_| pending.take() != Some(0)),
            }
        })
    }

    /// The token with which a sender can go on where the last stream ended, if that failed.
    pub fn resume_token(&self) -> io::Result<Option<String>> {
        self.call(&Request::ResumeToken)
    }

    /// Frees what has arrived of such a stream.
    pub fn abort_receive(&self) -> io::Result<()> {
        self.run_explained(&Request::StartAbortingReceive, &mut |_, _| true)
    }

    /// `step` moves a frame of the job's stream, and tells whether there may be more.
    fn transfer<R: DeserializeOwned>(
        &self,
        start: &Request,
        progress: Report<'_>,
        mut step: impl FnMut(&mut [u8; FRAME]) -> io::Result<bool>,
    ) -> io::Result<R> {
        self.start_job(start)?;
        let (mut frame, mut steps) = ([0; FRAME], 0);
        loop {
            match step(&mut frame) {
                Ok(true) => {}
                Ok(false) => return Ok(self.await_job::<Result<R, Refusal>>(progress)??),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                Err(error) => return Err(self.give_up(error)),
            }
            steps += 1;
            if steps % FRAMES_PER_POLL == 0 {
                let (done, total) = self.call(&Request::JobProgress)?;
                if !progress(done, total) {
                    return Err(self.give_up(io::Error::from_raw_os_error(libc::ECANCELED)));
                }
            }
        }
    }
}
