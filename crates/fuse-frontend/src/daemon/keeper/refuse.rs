//! Fails a mount's requests once nobody will serve it.
//!
//! Closing the connection would do that, but a dead server still has it open while one of its threads
//! waits in a notification, and that waits for a request.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::view::resend_requests;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(1);
/// The kernel refuses a buffer in which the longest request would not fit.
const BUFFER_LEN: usize = 2 << 20;

pub fn requests_until(device: Option<OwnedFd>, mut is_done: impl FnMut() -> bool) {
    if let Some(device) = &device {
        _ = fcntl(device, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        resend_requests(device);
    }
    let (device, mut request) = (device.map(File::from), vec![0; BUFFER_LEN]);
    let start = Instant::now();
    while !is_done() && start.elapsed() < PATIENCE {
        match device.as_ref().map(|mut device| (device.read(&mut request), device)) {
            Some((Ok(_), mut device)) => {
                let header = [16, -libc::ENOTCONN].map(i32::to_ne_bytes).concat();
                // Some requests take no answer.
                _ = device.write_all(&[&header, &request[8..16]].concat());
            }
            _ => thread::sleep(POLL),
        }
    }
}
