use std::io::Write;

use super::stream::{STEADY_INTERVALS, TOLERATED_PAUSE};
use super::*;

const LONG_SPIN: Duration = Duration::from_secs(3600);

/// A crew on two cores, with another request always in its queue.
fn crew(spin: Duration) -> Arc<Crew> {
    let (device, mut kernel) = std::io::pipe().unwrap();
    kernel.write_all(b"a request").unwrap();
    Arc::new(Crew::on_cores(device.into(), spin, 2))
}

/// Serves requests that are awaited or not.
fn serve(crew: &Arc<Crew>, requests: &[bool]) {
    let serve = || {
        for &awaited in requests {
            crew.begin(awaited);
            crew.end();
        }
    };
    thread::scope(|scope| scope.spawn(serve).join().unwrap());
}

fn crew_in_a_stream(spin: Duration) -> Arc<Crew> {
    let crew = crew(spin);
    for _ in 0..STEADY_INTERVALS {
        assert!(crew.queue.is_blocking());
        crew.roster.lock().stream.extend(&crew.queue);
    }
    assert!(!crew.queue.is_blocking());
    crew
}

#[test]
fn only_two_callers_at_once_start_a_rush() {
    let rushes_after = |requests: &[bool]| {
        let crew = crew(Duration::ZERO);
        serve(&crew, requests);
        crew.roster.lock().is_rushed()
    };
    assert!(!rushes_after(&[true, false, true, false]));
    assert!(rushes_after(&[true, true]));
}

#[test]
fn reads_spin_only_for_a_lone_thread_that_may_spin() {
    let blocks_after = |spin, requests: &[bool]| {
        let crew = crew_in_a_stream(spin);
        serve(&crew, requests);
        crew.queue.is_blocking()
    };
    assert!(!blocks_after(LONG_SPIN, &[true]));
    assert!(blocks_after(LONG_SPIN, &[true, true]));
    assert!(blocks_after(Duration::ZERO, &[true]));
}

#[test]
fn reads_block_again_after_a_pause_longer_than_the_spin() {
    let crew = crew_in_a_stream(DEFAULT_SPIN);
    crew.roster.lock().stream.has_paused(Instant::now(), DEFAULT_SPIN);
    thread::sleep(DEFAULT_SPIN + 2 * TOLERATED_PAUSE);
    serve(&crew, &[true]);
    assert!(crew.queue.is_blocking());
}

#[test]
fn reads_block_again_when_nobody_watches() {
    let crew = crew_in_a_stream(DEFAULT_SPIN);
    crew.watch(&mut crew.roster.lock());
    assert!(crew.queue.is_blocking());
}
