//! Running code on simulated devices, and replaying its trace up to each cut.

use std::mem;

use fastrand::Rng;
use pmfs_core::{Barrier, Device};

use crate::failure::{Failure, catch_panic};
use crate::in_flight::InFlight;
use crate::medium::Medium;
use crate::survivors::Outcomes;
use crate::trace::{Event, Recording, Trace};

/// How hard to look.
#[derive(Clone, Copy, Debug)]
pub enum Search {
    /// Stops at every moment that matters. A power cut leaves every subset of what is in flight if
    /// there are few, and otherwise the systematic ones and `samples` more at random.
    Everywhere {
        /// The number of random images for each cut.
        samples: usize,
    },
    /// Stops at up to this many random moments, with one random image each.
    Spot(usize),
    /// Stops at every moment that matters, and tears all lines alike: each loses the same word, or
    /// keeps only that. Two such cuts can leave halves that add up, which chance almost never does.
    EachWord,
}

/// Devices whose power can be cut.
///
/// A check gets the machine itself, so it can record a recovery and cut that too. Whatever it does
/// is undone when it returns `Ok`. After a [`Failure`] the machine stays on the offending image.
#[derive(Debug)]
pub struct Machine {
    /// What is durable.
    medium: Medium,
    /// What a killed process left in the cache.
    cache: InFlight,
    ignored: Option<Barrier>,
    rng: Rng,
    images: u64,
}

impl Machine {
    /// One device for each size, full of garbage. The seed decides that and every random choice.
    pub fn new(sizes: &[usize], seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let medium = Medium::new(sizes, &mut rng);
        Self { medium, cache: InFlight::default(), ignored: None, rng, images: 0 }
    }

    /// Starts the random choices afresh, so that what follows can be replayed alone.
    pub fn reseed(&mut self, seed: u64) {
        self.rng.seed(seed);
    }

    /// Makes the flushes and fences of one kind do nothing, to show that the checks notice.
    pub fn ignore(&mut self, barrier: Option<Barrier>) {
        self.ignored = barrier;
    }

    /// The number of crash images checked so far.
    pub fn images(&self) -> u64 {
        self.images
    }

    /// The devices, for reading only: writing needs a [`Recording`].
    pub fn devices(&self) -> Vec<Device> {
        self.medium.devices()
    }

    /// What is durable on one device.
    pub fn bytes(&self, device: usize) -> &[u8] {
        self.medium.bytes(device)
    }

    /// Changes a device behind the pool's back, as a media fault would.
    pub fn overwrite(&mut self, device: usize, offset: usize, bytes: &[u8]) {
        self.medium.write(device, offset, bytes);
    }

    /// The device and offset of a byte that was written without the tap being told, if any.
    pub fn unreported_store(&self) -> Option<(usize, usize)> {
        self.medium.first_stray_byte()
    }

    /// Runs `program`, which must close or abandon what it opens, then takes its stores back.
    pub fn record<T>(&mut self, program: impl FnOnce(&Recording) -> T) -> (Trace, T) {
        let start = self.medium.savepoint();
        self.cache.land_all(&mut self.medium);
        let recording = Recording::start(self.devices());
        let result = program(&recording);
        let trace = recording.finish();
        for (device, offset, len) in trace.ranges_stored() {
            self.medium.take_back(device, offset, len);
        }
        self.medium.rewind(start);
        (trace, result)
    }

    /// Runs `program` and keeps all that it stored.
    pub fn run<T>(&mut self, program: impl FnOnce(&Recording) -> T) -> T {
        let (trace, result) = self.record(program);
        self.keep(&trace);
        result
    }

    /// Makes every store of `trace` durable, fenced or not.
    pub fn keep(&mut self, trace: &Trace) {
        mem::take(&mut self.cache).land_all(&mut self.medium);
        trace
            .stores()
            .for_each(|store| self.medium.write(store.device, store.offset, &store.bytes));
    }

    /// Calls `body`, and if it succeeds puts the devices back as they were.
    pub fn branch<T, E>(&mut self, body: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (start, cache) = (self.medium.savepoint(), self.cache.clone());
        let result = body(self)?;
        self.medium.rewind(start);
        self.cache = cache;
        Ok(result)
    }

    /// Shows `check` the images that a power cut during `trace` could leave, each with the marks
    /// made before the cut.
    ///
    /// Between two fences the stores in flight and the marks only grow, so a cut just before each
    /// fence, and one at the end, stand for all others.
    pub fn cut_power(
        &mut self,
        trace: &Trace,
        search: Search,
        mut check: impl FnMut(&mut Self, &[u64]) -> Result<(), String>,
    ) -> Result<(), Failure> {
        let is_fence = |event: &Event| matches!(event, Event::Fence { .. });
        self.replay(trace, search, is_fence, |machine, in_flight, marks, next| {
            let outcomes = Outcomes::new(in_flight.pieces(), &machine.medium);
            let images = match search {
                Search::Everywhere { samples } => outcomes.search(samples, &mut machine.rng),
                Search::Spot(_) => [outcomes.sample(&mut machine.rng)].into(),
                Search::EachWord => outcomes.torn_alike(),
            };
            images.iter().try_for_each(|survivors| {
                machine.images += 1;
                let verdict = machine.branch(|machine| {
                    outcomes.land(survivors, &mut machine.medium);
                    catch_panic(|| check(machine, marks))
                });
                verdict.map_err(|complaint| Failure {
                    moment: format!("power cut {}", moment(trace, next)),
                    lost: outcomes.losses(survivors),
                    complaint,
                })
            })
        })
    }

    /// Shows `check` the machine as a process kill during `trace` could leave it: what was in flight
    /// is visible to the next run, and a power cut during that run can still take it away.
    pub fn kill(
        &mut self,
        trace: &Trace,
        search: Search,
        mut check: impl FnMut(&mut Self, &[u64]) -> Result<(), String>,
    ) -> Result<(), Failure> {
        let is_traffic = |event: &Event| matches!(event, Event::Store(_) | Event::Fence { .. });
        self.replay(trace, search, is_traffic, |machine, in_flight, marks, next| {
            let verdict = machine.branch(|machine| {
                machine.cache = in_flight.clone();
                machine.cache.kill();
                catch_panic(|| check(machine, marks))
            });
            verdict.map_err(|complaint| Failure {
                moment: format!("process killed {}", moment(trace, next)),
                lost: Vec::new(),
                complaint,
            })
        })
    }

    /// Plays `trace`, calling `stop` before the events that `matters` picks and at the end.
    fn replay(
        &mut self,
        trace: &Trace,
        search: Search,
        matters: impl Fn(&Event) -> bool,
        mut stop: impl FnMut(&mut Self, &InFlight, &[u64], usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let events = &trace.events;
        let first = events.iter().rposition(|event| matches!(event, Event::SkipToHere));
        let mut stops: Vec<_> = (first.unwrap_or(0)..=events.len())
            .filter(|&next| events.get(next).is_none_or(&matters))
            .collect();
        if let Search::Spot(count) = search {
            self.rng.shuffle(&mut stops);
            stops.truncate(count);
            stops.sort_unstable();
        }
        self.branch(|machine| {
            let mut in_flight = mem::take(&mut machine.cache);
            let (mut marks, mut played) = (Vec::new(), 0);
            for next in stops {
                for event in &events[played..next] {
                    machine.play(event, &mut in_flight, &mut marks);
                }
                played = next;
                stop(machine, &in_flight, &marks, next)?;
            }
            Ok(())
        })
    }

    fn play(&mut self, event: &Event, in_flight: &mut InFlight, marks: &mut Vec<u64>) {
        match *event {
            Event::Flush { why, .. } | Event::Fence { why, .. } if Some(why) == self.ignored => {}
            Event::Store(ref store) => in_flight.store(store),
            Event::Flush { thread, device, offset, len, .. } => {
                in_flight.flush(thread, device, offset, len);
            }
            Event::Fence { thread, .. } => in_flight.fence(thread, &mut self.medium),
            Event::Mark(mark) => marks.push(mark),
            Event::Kill => in_flight.kill(),
            Event::SkipToHere => {}
        }
    }
}

fn moment(trace: &Trace, next: usize) -> String {
    let is_fence = |event: &&Event| matches!(event, Event::Fence { .. });
    let fences = trace.events[..next].iter().filter(is_fence).count();
    match trace.events.get(next) {
        Some(Event::Fence { why, .. }) => format!("before fence {} ({why:?})", fences + 1),
        Some(_) => format!("before event {next}, with {fences} fences done"),
        None => "at the end".to_owned(),
    }
}
