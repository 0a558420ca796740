//! Maps of the medium itself, which a client makes from the server's plan.
//!
//! After the welcome on a socket of its own:
//!
//! 1. The server names its devices: a [`Path`] for each, and then an empty one.
//! 2. The client opens them, and sends them with its [`Request`].
//! 3. The server answers with a [`Plan`], and then each of its [`Part`]s.

#![allow(unsafe_code)]

use core::ptr;

use crate::handshake::Fds;
use crate::sys::{self, Errno, Fd, Plain, Result, c, plain, syscall};
use crate::{Invitation, Purpose, Socket};

const PATH_MAX: usize = 4096;
const PAGE: usize = 4096;

plain! {
    /// The bytes follow.
    pub struct Path {
        /// How many.
        pub len: u64,
    }
}

plain! {
    /// What to map.
    pub struct Request {
        /// The number and generation of a file that the session has open; otherwise zeros.
        pub node: [u64; 2],
        /// The flags that it has it open with.
        pub flags: i32,
        /// [`Request::FROZEN`], [`Request::EXCLUSIVE`] or [`Request::SHARED`].
        pub kind: u32,
        /// Where the range starts.
        pub offset: u64,
        /// Its length.
        pub len: u64,
    }
}

impl Request {
    /// To read the bytes as they are now.
    pub const FROZEN: u32 = 1;
    /// To store in place, alone.
    pub const EXCLUSIVE: u32 = 2;
    /// To load and store in place, with others.
    pub const SHARED: u32 = 3;
}

plain! {
    /// An address space. What no part covers is zeros.
    pub struct Plan {
        /// Zero, or why there is none.
        pub errno: u64,
        /// Its length.
        pub len: u64,
        /// What its start must be a multiple of, for huge pages.
        pub alignment: u64,
        /// Where the first byte of the range lies.
        pub lead: u64,
        /// How many parts follow.
        pub parts: u64,
        /// Not zero if only `msync` makes a store durable.
        pub needs_msync: u64,
    }
}

plain! {
    /// A range of the address space.
    pub struct Part {
        /// Where it starts.
        pub start: u64,
        /// Its length.
        pub len: u64,
        /// Where it starts in its device.
        pub offset: u64,
        /// The index of that; or [`Part::COPIED`], and then its bytes follow.
        pub device: u32,
        /// Not zero if it needs `MAP_SYNC`.
        pub is_synchronous: u32,
    }
}

impl Part {
    /// It lies in no device.
    pub const COPIED: u32 = u32::MAX;
}

/// A range of a file in this process's memory. A forked child has it too.
#[derive(Debug)]
pub struct Mapped {
    /// All that is mapped for it. A dax device is mapped only in whole huge pages.
    pub extent: (*mut u8, usize),
    /// The first byte of the range.
    pub first: *mut u8,
    /// Whether only `msync` makes a store durable.
    pub needs_msync: bool,
}

// SAFETY: it only owns a range of addresses; access to them is the business of its users.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and nothing borrows from it.
        unsafe { sys::unmap(self.extent.0, self.extent.1) };
    }
}

/// A plan, and the devices that it is for.
#[derive(Debug)]
pub struct Granted {
    socket: Socket,
    devices: Fds,
    plan: Plan,
}

/// `EACCES` if this process may not open the devices.
pub fn ask(invitation: &Invitation, request: &Request, to_write: bool) -> Result<Granted> {
    let socket = invitation.accept(Purpose::Map, 0, &[])?.socket;
    let mut devices = Fds::default();
    while let len @ 1.. = receive::<Path>(&socket)?.len as usize {
        let mut path = [0; PATH_MAX + 1];
        socket.receive(path[..PATH_MAX].get_mut(..len).ok_or(PROTOCOL)?, &mut Fds::default())?;
        let flags = c::O_CLOEXEC | if to_write { c::O_RDWR } else { c::O_RDONLY };
        // SAFETY: the path ends in a NUL.
        let opened = unsafe { syscall!(SYS_openat, c::AT_FDCWD, path.as_ptr(), flags) };
        devices.push(Fd(opened.map_err(|_| Errno(c::EACCES))? as i32));
    }
    socket.send(request.as_bytes(), devices.as_raw())?;
    // The pages may have to be moved first.
    socket.wait()?;
    match receive::<Plan>(&socket)? {
        plan @ Plan { errno: 0, .. } => Ok(Granted { socket, devices, plan }),
        Plan { errno, .. } => Err(Errno(errno as i32)),
    }
}

const PROTOCOL: Errno = Errno(c::EPROTO);

fn receive<T: Plain>(socket: &Socket) -> Result<T> {
    let mut value = T::default();
    socket.receive(value.as_mut_bytes(), &mut Fds::default()).map(|()| value)
}

impl Granted {
    /// Maps it at addresses that are free: near `hint`, if that is not zero.
    pub fn map(self, hint: usize, protection: i32) -> Result<Mapped> {
        let (len, alignment) = (self.plan.len as usize, self.plan.alignment as usize);
        let room = len.checked_add(alignment).filter(|_| alignment >= PAGE).ok_or(PROTOCOL)?;
        let flags = c::MAP_PRIVATE | c::MAP_ANONYMOUS | c::MAP_NORESERVE;
        // SAFETY: the kernel picks unused addresses.
        let reserved = unsafe { sys::map(hint as _, room, c::PROT_READ, flags, (-1, 0)) }?;
        let slack = reserved.addr().next_multiple_of(alignment) - reserved.addr();
        let base = reserved.wrapping_add(slack);
        // SAFETY: both ends were only just reserved, and so was what lies between.
        unsafe {
            sys::unmap(reserved, slack);
            sys::unmap(base.wrapping_add(len), alignment - slack);
            self.fill(base, (base, len), protection)
        }
    }

    /// Maps it so that its first byte is at `first`, and touches no address outside `len` bytes.
    ///
    /// # Safety
    /// Nothing may be using those addresses.
    pub unsafe fn map_over(self, first: *mut u8, len: usize, protection: i32) -> Result<Mapped> {
        let base = first.wrapping_sub(self.plan.lead as usize);
        // SAFETY: passed on to the caller.
        unsafe { self.fill(base, (first, len.next_multiple_of(PAGE)), protection) }
    }

    /// Places the parts of an address space at `base`, as far as they lie in `extent`.
    ///
    /// # Safety
    /// Nothing may be using the extent.
    unsafe fn fill(
        self,
        base: *mut u8,
        extent: (*mut u8, usize),
        protection: i32,
    ) -> Result<Mapped> {
        let first = base.wrapping_add(self.plan.lead as usize);
        let mapped = Mapped { extent, first, needs_msync: self.plan.needs_msync != 0 };
        let ours = extent.0.addr()..extent.0.addr() + extent.1;
        for _ in 0..self.plan.parts {
            let part: Part = receive(&self.socket)?;
            let whole = base.addr().wrapping_add(part.start as usize);
            let start = whole.max(ours.start);
            let len = whole.saturating_add(part.len as usize).min(ours.end).saturating_sub(start);
            let at = extent.0.with_addr(start);
            if part.device == Part::COPIED {
                let flags = c::MAP_PRIVATE | c::MAP_ANONYMOUS | c::MAP_FIXED;
                // SAFETY: the range lies in the extent, and is then fresh, writable memory.
                let bytes = unsafe {
                    sys::map(at, len, c::PROT_READ | c::PROT_WRITE, flags, (-1, 0))?;
                    &mut *ptr::slice_from_raw_parts_mut(at, len)
                };
                self.socket.receive(bytes, &mut Fds::default())?;
            } else if len > 0 {
                let device = *self.devices.as_raw().get(part.device as usize).ok_or(PROTOCOL)?;
                let sharing = match part.is_synchronous {
                    0 => c::MAP_SHARED,
                    _ => c::MAP_SHARED_VALIDATE | c::MAP_SYNC,
                };
                let from = (device, part.offset + (start - whole) as u64);
                // SAFETY: the range lies in the extent.
                unsafe { sys::map(at, len, protection, sharing | c::MAP_FIXED, from) }?;
            }
        }
        Ok(mapped)
    }
}
