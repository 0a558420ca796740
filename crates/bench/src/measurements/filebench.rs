//! The Filebench personalities on the library.

use super::Measurement;
use crate::harness::rounds::{Pace, compare};
use crate::peers::stage::Peer;
use crate::results::Series;
use crate::workloads::fileset::{Choice, Fileset};
use crate::workloads::personality::PERSONALITIES;
use anyhow::Result;

pub fn group() -> Vec<Measurement> {
    let mut group = Vec::new();
    for choice in [Choice::Uniform, Choice::EightyTwenty] {
        for personality in PERSONALITIES {
            let name = format!("filebench/{}{}", personality.name, choice.suffix());
            let about = format!("{}, {}", personality.name, choice.describe());
            let measurement = Measurement::new(&name, &about, move |stage| {
                let fileset = Fileset::new(stage, personality, choice);
                run(
                    &stage.peers(stage.setup_for(2 * fileset.bytes()))?,
                    stage.pace.times(2.0),
                    fileset,
                )
            });
            group.push(if choice == Choice::Uniform {
                measurement
            } else {
                measurement.on_request()
            });
        }
    }
    group
}

/// Every peer does the very same operations on the very same files.
pub fn run(peers: &[Peer], pace: Pace, fileset: Fileset) -> Result<Vec<Series>> {
    let contenders = peers.iter().map(|peer| fileset.contender(peer));
    compare(Pace { lockstep: true, ..pace }, contenders.collect::<Result<_>>()?)
}
