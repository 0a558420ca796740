//! The catalogue: one file for each group of measurements.

mod aged;
mod buffer;
mod data;
mod database;
mod emulator;
mod filebench;
mod growth;
mod languages;
mod map;
mod mounted;
mod names;
mod open;
mod protection;
mod restart;
mod shared;
mod threads;

use crate::peers::stage::Stage;
use crate::results::{Axis, Series};
use anyhow::{Result, ensure};

type Run = dyn Fn(&Stage) -> Result<Vec<Series>>;

pub struct Measurement {
    /// `group/name`.
    pub name: String,
    pub about: String,
    pub axis: Option<Axis>,
    /// Whether it runs when no name is given.
    pub by_default: bool,
    pub run: Box<Run>,
}

impl Measurement {
    fn new(name: &str, about: &str, run: impl Fn(&Stage) -> Result<Vec<Series>> + 'static) -> Self {
        let (name, about) = (name.to_owned(), about.to_owned());
        Measurement { name, about, axis: None, by_default: true, run: Box::new(run) }
    }

    fn on_request(self) -> Self {
        Measurement { by_default: false, ..self }
    }

    fn sweeping(self, axis: Axis) -> Self {
        Measurement { axis: Some(axis), ..self.on_request() }
    }

    fn answers_to(&self, name: &str) -> bool {
        let rest = self.name.strip_prefix(name.trim_end_matches('/'));
        name == "all" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

pub fn all() -> Vec<Measurement> {
    let groups = [
        data::group,
        threads::group,
        names::group,
        filebench::group,
        mounted::group,
        shared::group,
        languages::group,
        open::group,
        restart::group,
        growth::group,
        aged::group,
        protection::group,
        database::group,
        map::group,
        emulator::group,
        buffer::group,
    ];
    groups.iter().flat_map(|group| group()).collect()
}

pub fn choose(names: &[String]) -> Result<Vec<Measurement>> {
    let mut all = all();
    for name in names {
        let known = all.iter().any(|measurement| measurement.answers_to(name));
        ensure!(known, "nothing is named {name:?}; \"pmfs-bench --list\" shows the measurements");
    }
    all.retain(|measurement| match names {
        [] => measurement.by_default,
        names => names.iter().any(|name| measurement.answers_to(name)),
    });
    Ok(all)
}
