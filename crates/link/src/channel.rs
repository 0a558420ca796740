//! A conversation in shared memory between one thread of a client and one of the server.
//!
//! The two take turns. A message is a head and a body, of any length, and passes through a ring of
//! pieces, so that one side copies out while the other copies in. Each side has a cache line, in
//! which it counts the pieces that it has finished with. A short head travels in that line too.
//!
//! The other side may store anything there at any time. So every value is loaded once, bytes are
//! only ever copied out, and no position depends on what was loaded.

#![allow(unsafe_code)]

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use crate::sys::{self, Result, c};

const PIECE: usize = 32 << 10;
const PIECES: u32 = 16;
const RING_START: usize = 4096;
const INLINE_WORDS: usize = 5;
#[cfg(target_arch = "x86_64")]
const CLAIMED_AHEAD: u64 = 8 << 10;

/// The size of the shared memory.
pub const SIZE: usize = RING_START + PIECES as usize * PIECE;

/// Two lines long, since processors fetch them in pairs.
#[repr(C, align(128))]
struct Line {
    /// Twice the pieces, and [`CLOSED`]. The other side sleeps on it.
    count: AtomicU32,
    has_sleeper: AtomicU32,
    head_len: AtomicU64,
    body_len: AtomicU64,
    head: [AtomicU64; INLINE_WORDS],
}

const CLOSED: u32 = 1;

/// Which end of a channel.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Speaks first.
    Client,
    /// Answers.
    Server,
}

/// Why a message did not get through. Nothing more will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The other side has closed the channel. A server does so only between calls, but its successor
    /// closes what it left, in whatever state.
    Closed,
    /// The [`Patience`] ran out.
    Silent,
}

/// How one side waits for the other.
pub trait Patience {
    /// Whether to look once more without sleeping, after so many looks.
    fn spins(&mut self, looks: u32) -> bool;

    /// How long to sleep, after so many sleeps. `None` gives up.
    fn sleeps(&mut self, sleeps: u32) -> Option<Duration>;
}

/// The way that a client waits. The function tells whether the server is still there.
#[derive(Debug)]
pub struct AsClient<F>(pub F);

impl<F: FnMut() -> bool> Patience for AsClient<F> {
    /// Most calls take a microsecond or two. After that the server may need this core.
    #[inline]
    fn spins(&mut self, looks: u32) -> bool {
        const EAGER: u32 = 128;
        const YIELDS: u32 = 48;
        if looks >= EAGER {
            sys::yield_now();
        }
        looks < EAGER + YIELDS
    }

    fn sleeps(&mut self, sleeps: u32) -> Option<Duration> {
        (sleeps == 0 || self.0()).then_some(Duration::from_millis(100))
    }
}

/// One end of a channel. A forked child does not inherit its memory, and must forget it.
#[derive(Debug)]
pub struct Channel {
    memory: NonNull<u8>,
    side: Side,
    /// Twice the pieces that this side has finished with, in both directions.
    count: u32,
    next_number: u64,
}

// SAFETY: it owns its mapping, which any thread may use.
unsafe impl Send for Channel {}

impl Channel {
    /// Maps the memory behind `fd`, which must be sealed at [`SIZE`] bytes. Both sides number the
    /// messages from `first_number`.
    pub fn map(fd: i32, side: Side, first_number: u64) -> Result<Channel> {
        let protection = c::PROT_READ | c::PROT_WRITE;
        // SAFETY: the kernel picks unused addresses.
        let memory =
            unsafe { sys::map(ptr::null_mut(), SIZE, protection, c::MAP_SHARED, (fd, 0)) }?;
        let memory = NonNull::new(memory).ok_or(sys::Errno(c::EINVAL))?;
        let channel = Channel { memory, side, count: 0, next_number: first_number };
        // SAFETY: the range is ours.
        unsafe { sys::advise(memory.as_ptr(), SIZE, c::MADV_DONTFORK) }.map(|()| channel)
    }

    /// Closes the end of a server that has gone without doing so.
    pub fn close_for_server(fd: i32) -> Result<()> {
        let mut channel = Channel::map(fd, Side::Server, 0)?;
        channel.count = channel.mine().count.load(Acquire);
        Ok(())
    }

    /// That of the next message in either direction. By it a client asks what became of a call.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    #[inline]
    fn line(&self, index: usize) -> &Line {
        // SAFETY: two lines lie before the ring, and any bytes are atomics.
        unsafe { self.memory.cast::<Line>().add(index).as_ref() }
    }

    #[inline]
    fn mine(&self) -> &Line {
        self.line(self.side as usize)
    }

    #[inline]
    fn theirs(&self) -> &Line {
        self.line(1 - self.side as usize)
    }

    /// Whether the other side has closed it.
    pub fn is_closed(&self) -> bool {
        self.theirs().count.load(Acquire) & CLOSED != 0
    }

    /// Whether the other side has stopped spinning, and would have to be woken.
    #[inline]
    pub fn is_peer_asleep(&self) -> bool {
        self.mine().has_sleeper.load(Relaxed) != 0
    }

    #[inline]
    fn publish(&self, count: u32) {
        let line = self.mine();
        line.count.store(count, SeqCst);
        if line.has_sleeper.load(SeqCst) != 0 {
            sys::futex_wake(&line.count);
        }
    }

    /// Returns once the other side's count has reached `wanted`.
    #[inline]
    fn wait_for(&self, wanted: u32, patience: &mut impl Patience) -> Got<()> {
        let line = self.theirs();
        let (mut looks, mut sleeps) = (0, 0);
        let outcome = loop {
            let seen = line.count.load(SeqCst);
            if (seen & !CLOSED).wrapping_sub(wanted) as i32 >= 0 {
                break Ok(());
            } else if seen & CLOSED != 0 {
                break Err(Broken::Closed);
            } else if sleeps == 0 && patience.spins(looks) {
                looks += 1;
                core::hint::spin_loop();
                continue;
            }
            let Some(longest) = patience.sleeps(sleeps) else { break Err(Broken::Silent) };
            sleeps = sleeps.saturating_add(1);
            line.has_sleeper.store(1, SeqCst);
            sys::futex_wait(&line.count, seen, longest);
        };
        if sleeps > 0 {
            line.has_sleeper.store(0, Relaxed);
        }
        outcome
    }

    /// Where byte `at` lies of the message that began at the count `first`, and how much of its
    /// piece is left.
    #[inline]
    fn place(&self, first: u32, at: u64) -> (*mut u8, usize) {
        let at = at + u64::from(first / 2) * PIECE as u64;
        let within = (at % (u64::from(PIECES) * PIECE as u64)) as usize;
        (self.memory.as_ptr().wrapping_add(RING_START + within), PIECE - within % PIECE)
    }

    /// While the other side works, takes from it the lines that a like message will need next.
    #[inline]
    fn claim_ahead(&self, len: u64) {
        #[cfg(target_arch = "x86_64")]
        for at in (0..len.min(CLAIMED_AHEAD)).step_by(64) {
            let (line, _) = self.place(self.count.wrapping_add(2), at);
            // SAFETY: it is only a hint.
            unsafe { core::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly)) };
        }
        _ = len;
    }

    /// Sends a message whose body is `parts`, which are `body_len` bytes together.
    #[inline]
    pub fn send<'a>(
        &mut self,
        head: &'a [u8],
        body_len: usize,
        parts: impl IntoIterator<Item = &'a [u8]>,
        patience: &mut impl Patience,
    ) -> Got<()> {
        let is_inline = head.len() <= INLINE_WORDS * 8;
        let mut inline = [0; INLINE_WORDS * 8];
        if is_inline {
            inline[..head.len()].copy_from_slice(head);
        }
        let first = self.count;
        self.next_number = self.next_number.wrapping_add(1);
        // The line goes last, and all at once: the other side keeps taking it away.
        let finish_piece = |this: &mut Self| {
            if this.count == first {
                let line = this.mine();
                line.head_len.store(head.len() as u64, Relaxed);
                line.body_len.store(body_len as u64, Relaxed);
                for (word, bytes) in line.head.iter().zip(inline.as_chunks().0) {
                    word.store(u64::from_ne_bytes(*bytes), Relaxed);
                }
            }
            this.count = this.count.wrapping_add(2);
            this.publish(this.count);
        };

        let mut sent = 0;
        for mut part in (!is_inline).then_some(head).into_iter().chain(parts) {
            while !part.is_empty() {
                let (to, room) = self.place(first, sent);
                if room == PIECE && sent > 0 {
                    finish_piece(self);
                    if sent >= u64::from(PIECES) * PIECE as u64 {
                        self.wait_for(self.count.wrapping_sub(2 * (PIECES - 1)), patience)?;
                    }
                }
                let now;
                (now, part) = part.split_at(part.len().min(room));
                // SAFETY: the bytes fit in the piece, to which no reference exists.
                unsafe { ptr::copy_nonoverlapping(now.as_ptr(), to, now.len()) };
                sent += now.len() as u64;
            }
        }
        finish_piece(self);
        self.claim_ahead(sent);
        Ok(())
    }

    /// Waits for the next message, all of which must then be read.
    #[inline]
    pub fn receive(&mut self, patience: &mut impl Patience) -> Got<Incoming<'_>> {
        let first = self.count;
        self.wait_for(first.wrapping_add(2), patience)?;
        self.count = first.wrapping_add(2);
        self.next_number = self.next_number.wrapping_add(1);
        let line = self.theirs();
        let (head_len, body_len) = (line.head_len.load(Relaxed), line.body_len.load(Relaxed));
        let inline = line.head.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
        Ok(Incoming { channel: self, head_len, body_len, inline, first, taken: 0 })
    }
}

/// The outcome of a step in the conversation.
pub type Got<T> = core::result::Result<T, Broken>;

impl Drop for Channel {
    fn drop(&mut self) {
        self.publish(self.count | CLOSED);
        // SAFETY: the mapping is ours, and nothing borrows from it.
        unsafe { sys::unmap(self.memory.as_ptr(), SIZE) };
    }
}

/// A message that has begun to arrive. Its lengths are whatever the other side says.
#[derive(Debug)]
pub struct Incoming<'a> {
    channel: &'a mut Channel,
    /// The length of its head.
    pub head_len: u64,
    /// The length of its body.
    pub body_len: u64,
    inline: [[u8; 8]; INLINE_WORDS],
    first: u32,
    taken: u64,
}

impl Incoming<'_> {
    /// Reads the head, which must come first. `head` is [`Incoming::head_len`] long.
    #[inline]
    pub fn read_head(&mut self, head: &mut [u8], patience: &mut impl Patience) -> Got<()> {
        match self.inline.as_flattened().get(..head.len()) {
            Some(inline) => head.copy_from_slice(inline),
            None => self.read(head, patience)?,
        }
        Ok(())
    }

    /// Reads the next bytes of the body.
    #[inline]
    pub fn read(&mut self, mut to: &mut [u8], patience: &mut impl Patience) -> Got<()> {
        let channel = &mut *self.channel;
        while !to.is_empty() {
            let (from, room) = channel.place(self.first, self.taken);
            if room == PIECE && self.taken > 0 {
                channel.publish(channel.count);
                channel.wait_for(channel.count.wrapping_add(2), patience)?;
                channel.count = channel.count.wrapping_add(2);
            }
            let now;
            (now, to) = to.split_at_mut(to.len().min(room));
            // SAFETY: the bytes lie in the piece. If they change meanwhile, the copy is a mixture.
            unsafe { ptr::copy_nonoverlapping(from, now.as_mut_ptr(), now.len()) };
            self.taken += now.len() as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Channel, Channel) {
        // SAFETY: the name is a C string, and the other call takes only numbers.
        let memory = unsafe {
            let fd = libc::memfd_create(c"test".as_ptr(), 0);
            assert_eq!(libc::ftruncate(fd, SIZE as _), 0);
            sys::Fd(fd)
        };
        let end = |side| Channel::map(memory.0, side, 0).unwrap();
        (end(Side::Client), end(Side::Server))
    }

    fn receive(channel: &mut Channel) -> Got<(Vec<u8>, Vec<u8>)> {
        let patience = &mut AsClient(|| true);
        let mut message = channel.receive(patience)?;
        let mut head = vec![0; message.head_len as usize];
        let mut body = vec![0; message.body_len as usize];
        message.read_head(&mut head, patience)?;
        body.chunks_mut(50_000).try_for_each(|part| message.read(part, patience))?;
        Ok((head, body))
    }

    #[test]
    fn messages_of_every_awkward_length_arrive_whole() {
        let (mut client, mut server) = pair();
        let echo = std::thread::spawn(move || {
            while let Ok((head, body)) = receive(&mut server) {
                server.send(&body, head.len(), [&head[..]], &mut AsClient(|| true)).unwrap();
            }
        });
        let ring = PIECE * PIECES as usize;
        let lens = [0, 1, 40, 41, PIECE - 41, PIECE, PIECE + 1, ring - 1, ring, 3 * ring + 7];
        let noise: Vec<u8> =
            (0..4 * ring as u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        for (head, body) in lens.iter().flat_map(|&head| lens.map(|body| (head, body))) {
            let (head, body) = (&noise[1..][..head], &noise[..body]);
            client.send(head, body.len(), body.chunks(7001), &mut AsClient(|| true)).unwrap();
            assert!(receive(&mut client).unwrap() == (body.to_vec(), head.to_vec()));
        }
        drop(client);
        echo.join().unwrap();
    }

    #[test]
    fn a_server_that_closes_is_not_taken_to_have_answered() {
        let (mut client, mut server) = pair();
        let body = vec![1; 3 * PIECE];
        client.send(b"call", body.len(), [&body[..]], &mut AsClient(|| true)).unwrap();
        receive(&mut server).unwrap();
        drop(server);
        assert_eq!(receive(&mut client), Err(Broken::Closed));
    }

    #[test]
    fn a_client_gives_up_on_a_server_that_has_died() {
        let (mut client, _server) = pair();
        assert_eq!(client.receive(&mut AsClient(|| false)).err(), Some(Broken::Silent));
    }
}
