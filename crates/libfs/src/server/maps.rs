//! Lends a range of a file to a client, which maps the devices itself. See [`pmfs_link::map`].

use std::fs::File;
use std::path::PathBuf;
use std::sync::Weak;

use pmfs_core::{Borrower, Errno, Escaped, Node, Result, Sharing};
use pmfs_link::map::{Part, Path, Plan, Request};
use pmfs_link::{Key, Plain, Socket};

use super::limits::Resource;
use super::{Guest, Peer, Server, receive};
use crate::connection::from_link;
use crate::file::{Flags, Opened};
use crate::path::bytes;

pub(super) fn lend(
    server: &Weak<Server>,
    socket: &Socket,
    key: Key,
    paths: &[PathBuf],
    peer: Peer,
) -> Result<()> {
    let send = |bytes: &[u8]| socket.send(bytes, &[]).map_err(from_link);
    for path in paths.iter().map(bytes).chain([&[][..]]) {
        send(&[Path { len: path.len() as u64 }.as_bytes(), path].concat())?;
    }
    let (request, devices) = receive(socket)?;
    let server = server.upgrade().ok_or(Errno(libc::ENOTCONN));
    let plan = match server.and_then(|server| export(&server, key, request, devices, peer)) {
        Ok(plan) => plan,
        Err(errno) => return send(Plan { errno: errno.0 as u64, ..Plan::default() }.as_bytes()),
    };

    let header = Plan {
        errno: 0,
        len: plan.len as u64,
        alignment: plan.alignment as u64,
        lead: plan.lead as u64,
        parts: (plan.placed.len() + plan.copied.len()) as u64,
        needs_msync: plan.needs_msync.into(),
    };
    let mut message = header.as_bytes().to_vec();
    for placed in plan.placed {
        let part = Part {
            start: placed.range.start as u64,
            len: placed.range.len() as u64,
            offset: placed.offset,
            device: placed.device as u32,
            is_synchronous: placed.is_synchronous.into(),
        };
        message.extend(part.as_bytes());
    }
    send(&message)?;
    plan.copied.into_iter().try_for_each(|(start, page)| {
        let (start, len) = (start as u64, page.len() as u64);
        let part = Part { start, len, device: Part::COPIED, ..Part::default() };
        send(&[part.as_bytes(), &page].concat())
    })
}

fn export(
    server: &Server,
    key: Key,
    request: Request,
    devices: Vec<File>,
    peer: Peer,
) -> Result<pmfs_core::Plan> {
    let pass = server.gate.pass();
    pass.enter_or_hang_up()?;
    let (node, sharing) = match (server.guest(key)?.1, request.kind) {
        (Guest::File(attachment), Request::SHARED) => {
            (attachment.file.node(), Some(attachment.file.prepare_map()?))
        }
        (Guest::Session(session), kind @ (Request::FROZEN | Request::EXCLUSIVE)) => {
            let ([ino, generation], to_write) = (request.node, kind == Request::EXCLUSIVE);
            let file = Opened { node: Node { ino, generation }, flags: Flags(request.flags) };
            file.require_mappable(to_write)?;
            (session.context.paths().own(file)?, to_write.then_some(Sharing::Exclusive))
        }
        _ => return Err(Errno(libc::EINVAL)),
    };
    let command = std::fs::read(format!("/proc/{}/comm", peer.pid)).unwrap_or_default();
    let borrower = Borrower {
        name: format!("pid {} ({})", peer.pid, Escaped(command.trim_ascii_end())),
        devices,
        charge: Box::new(server.budget.charge(peer.uid, Resource::Maps, 1)?),
    };
    server.context.pool.export(node, request.offset, request.len, sharing, borrower)
}
