//! Answers a call that comes for a second time, because its first server did not answer.

use pmfs_core::{Errno, Pool, Result};
use serde::Serialize;

use super::ledger::ticket;
use crate::calls::{Code, MALFORMED};
use crate::file::Flags;
use crate::path::Paths;
use crate::target::Location;

/// Adds the answer to `reply`, unless the call is to be run as if it were new. A client may send
/// anything under an old number, so nothing is granted here that it could not have otherwise.
pub(super) fn answer(
    request: &[u8],
    input: &[u8],
    paths: &Paths<'_, Pool>,
    reply: &mut Vec<u8>,
) -> Option<Result<()>> {
    use Code::*;
    let (code, arguments) = postcard::take_from_bytes(request).ok()?;
    let (call, client) = (ticket::call()?, paths.context.client.as_ref()?);
    Some(match code {
        CreateDir | Mknod | Symlink | Link | Move | RemoveFile | RemoveDir | Chmod | Chown
        | SetTimes | PutXattr | RemoveXattr | Replace | WriteBatch | Resize | Fallocate
        | CreateSnapshot | DeleteSnapshot => ticket::outcome().map(|_| encode(Ok(()), reply))?,
        Write => {
            let (file, offset, appends): (_, u64, bool) = postcard::from_bytes(arguments).ok()?;
            let appends =
                appends || matches!(file, Location::Open(file) if file.flags.has(libc::O_APPEND));
            let start = ticket::outcome().map(|old_end| if appends { old_end } else { offset })?;
            encode(Ok(start.wrapping_add(input.len() as u64)), reply)
        }
        // It makes many commits, of which the last may have been any.
        RemoveDirAll => {
            ticket::outcome()?;
            let outcome = paths.remove_dir_all(postcard::from_bytes(arguments).ok()?);
            encode(if outcome == Err(Errno(libc::ENOENT)) { Ok(()) } else { outcome }, reply)
        }
        Open => {
            let (path, flags, _): (_, Flags, u32) = postcard::from_bytes(arguments).ok()?;
            let finish = || paths.finish_open(path, flags, ticket::outcome()?);
            encode(client.opened_by(call).map(Ok).or_else(finish)?, reply)
        }
        OpenNode | Duplicate => encode(Ok(client.opened_by(call)?), reply),
        Close => ticket::noted().map(|_| encode(Ok(()), reply))?,
        Lock => paths.context.holds.has(call).then(|| encode(Ok(call), reply))?,
        ClaimDatabase => paths.context.holds.has(call).then(|| encode(Ok(Some(call)), reply))?,
        // A second run of these comes to the same.
        CreateDirAll | CopyRange | CopyFile | Release | SyncFile | SyncAll | Unmapped
        | ReadLink | Canonicalize | Exists | List | Describe | DescribeEntry | GetXattr
        | ListXattrs | Read | ReadWhole | SeekData | SeekHole | Revision | Info | Space | Usage
        | Snapshots => return None,
    })
}

fn encode(outcome: Result<impl Serialize>, reply: &mut Vec<u8>) -> Result<()> {
    reply.clear();
    postcard::to_io(&outcome, reply).map(drop).map_err(|_| MALFORMED)
}
