use std::io::Write;

use super::stream::{STEADY_INTERVALS, TOLERATED_PAUSE};
use super::*;

const LONG_SPIN: Duration = Duration::from_secs(3600);

/// Servers on two cores, with another request always in its queue.
fn servers(spin: Duration) -> Arc<Servers> {
    let (device, mut kernel) = std::io::pipe().unwrap();
    kernel.write_all(b"a request").unwrap();
    Arc::new(Servers::on_cores(device.into(), spin, 2))
}

/// Serves requests that are awaited or not.
fn serve(servers: &Arc<Servers>, requests: &[bool]) {
    let serve = || {
        for &awaited in requests {
            servers.begin(awaited);
            servers.end();
        }
    };
    thread::scope(|scope| scope.spawn(serve).join().unwrap());
}

fn servers_in_a_stream(spin: Duration) -> Arc<Servers> {
    let servers = servers(spin);
    for _ in 0..STEADY_INTERVALS {
        assert!(servers.queue.is_blocking());
        servers.roster.lock().stream.extend(&servers.queue);
    }
    assert!(!servers.queue.is_blocking());
    servers
}

#[test]
fn only_two_callers_at_once_start_a_rush() {
    let rushes_after = |requests: &[bool]| {
        let servers = servers(Duration::ZERO);
        serve(&servers, requests);
        servers.roster.lock().is_rushed()
    };
    assert!(!rushes_after(&[true, false, true, false]));
    assert!(rushes_after(&[true, true]));
}

#[test]
fn reads_spin_only_for_a_lone_thread_that_may_spin() {
    let blocks_after = |spin, requests: &[bool]| {
        let servers = servers_in_a_stream(spin);
        serve(&servers, requests);
        servers.queue.is_blocking()
    };
    assert!(!blocks_after(LONG_SPIN, &[true]));
    assert!(blocks_after(LONG_SPIN, &[true, true]));
    assert!(blocks_after(Duration::ZERO, &[true]));
}

#[test]
fn reads_block_again_after_a_pause_longer_than_the_spin() {
    let servers = servers_in_a_stream(DEFAULT_SPIN);
    servers.roster.lock().stream.has_paused(Instant::now(), DEFAULT_SPIN);
    thread::sleep(DEFAULT_SPIN + 2 * TOLERATED_PAUSE);
    serve(&servers, &[true]);
    assert!(servers.queue.is_blocking());
}

#[test]
fn reads_block_again_when_nobody_watches() {
    let servers = servers_in_a_stream(DEFAULT_SPIN);
    servers.watch(&mut servers.roster.lock());
    assert!(servers.queue.is_blocking());
}
