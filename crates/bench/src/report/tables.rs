//! The text of a report, the same in the terminal and on the page.

use super::figures;
use super::layout::Table;
use crate::measurements::Measurement;
use crate::results::{Axis, Outcome, Report, Series, Status, Unit, distinct, find};
use crate::targets::Bound;

pub fn catalogue(measurements: &[Measurement]) -> String {
    let mut table = Table::new(3, ["Name", "Default", "Measures"]);
    for Measurement { name, about, by_default, .. } in measurements {
        table.add([name.clone(), if *by_default { "yes" } else { "" }.into(), about.clone()]);
    }
    table.to_string()
}

pub fn everything(report: &Report) -> String {
    let groups = report.groups().map(|group| self::group(group, &|_| String::new()));
    format!("\n{}{}{}", groups.collect::<String>(), machine(report), targets(report))
}

pub fn machine(report: &Report) -> String {
    let machine = &report.machine;
    let bytes = |bytes: u64| figures::value(bytes as f64, Unit::Bytes);
    let pages = |on_huge_pages| match on_huge_pages {
        Some(true) => "2 MiB pages",
        Some(false) => "4 KiB pages",
        None => "the kernel's choice of pages",
    };
    let kind = if machine.virtualized { "virtual machine" } else { "machine" };
    let stand_in =
        if machine.dram_stands_in { ": DRAM stood in for persistent memory" } else { "" };
    let build = if machine.debug_build { "a DEBUG build" } else { "a release build" };
    let (pool, floor) = (pages(machine.pool_on_huge_pages), pages(machine.floor_on_huge_pages));
    let facts = [
        ("Command", format!("`{}`, {build}, {:.0} s", report.command, report.seconds)),
        ("CPU", format!("{}, {} cores", machine.cpu, machine.cores)),
        ("System", format!("{kind}, {}, Linux {}", bytes(machine.memory), machine.kernel)),
        ("Medium", format!("{}{stand_in}", machine.backing)),
        ("Mappings", format!("the pool on {pool}, the floor on {floor}")),
        ("Copy routine", machine.routine.clone()),
        (
            "Scale",
            format!(
                "a working set of {}, a tree of {} files",
                bytes(report.working_set),
                report.files
            ),
        ),
    ];
    facts.map(|(name, fact)| format!("- {name}: {fact}\n")).concat() + "\n"
}

pub fn targets(report: &Report) -> String {
    if report.targets.is_empty() {
        return String::new();
    }
    let mut table =
        Table::new(2, ["Measurement", "Figure", "Target", "Measured", "Verdict", "libpmem alone"]);
    for verdict in &report.targets {
        let show = |value| figures::value(value, verdict.unit);
        let target = match verdict.bound {
            Bound::AtLeast(bound) => format!("≥ {}", show(bound)),
            Bound::AtMost(bound) => format!("≤ {}", show(bound)),
        };
        let word = match (verdict.met, verdict.measured) {
            (Some(true), _) => "met",
            (Some(false), _) => "MISSED",
            (None, Some(_)) => "not judged",
            (None, None) => "not measured",
        };
        let measured = verdict.measured.map(show).unwrap_or_default();
        table.add([
            verdict.measurement.clone(),
            verdict.figure.clone(),
            target,
            measured,
            word.into(),
            verdict.floor.map(show).unwrap_or_default(),
        ]);
    }
    let count = |met| report.targets.iter().filter(|verdict| verdict.met == met).count();
    let (met, missed, open) = (count(Some(true)), count(Some(false)), count(None));
    format!("{table}Targets: {met} met, {missed} missed, {open} without a verdict.\n\n")
}

/// `illustrate` gives the text that goes above a sweep's table.
pub fn group(outcomes: &[Outcome], illustrate: &dyn Fn(&Outcome) -> String) -> String {
    let mut text = single_figures(outcomes).to_string() + &breakdown(outcomes).to_string();
    for outcome in outcomes {
        let Outcome { name, about, .. } = outcome;
        text += &match (&outcome.status, outcome.axis) {
            (Status::Skipped(reason), _) => format!("`{name}` was skipped: {reason}.\n\n"),
            (Status::Failed(reason), _) => format!("`{name}` FAILED: {reason}.\n\n"),
            (Status::Done, Some(axis)) => {
                format!("`{name}`: {about}.\n\n{}{}", illustrate(outcome), sweep(outcome, axis))
            }
            (Status::Done, None) => continue,
        };
    }
    text
}

fn single_figures(outcomes: &[Outcome]) -> Table {
    let heading = [
        "Measurement",
        "Of",
        "Median",
        "Spread",
        "Bandwidth",
        "To the medium",
        "p50",
        "p99",
        "p99.99",
    ];
    let mut table = Table::new(2, heading);
    for outcome in outcomes {
        let mut name = outcome.name.clone();
        for series in outcome.series.iter().filter(|series| series.x.is_none()) {
            let figures = [
                std::mem::take(&mut name),
                series.peer.clone(),
                figures::median(series),
                figures::spread(series),
                figures::bandwidth(series).unwrap_or_default(),
                to_the_medium(series).unwrap_or_default(),
            ];
            let percentiles = series.latency.iter().flat_map(|all| [all.p50, all.p99, all.p99_99]);
            table.add(figures.into_iter().chain(percentiles.map(figures::nanos)));
        }
    }
    table
}

fn to_the_medium(series: &Series) -> Option<String> {
    Some(figures::value(series.medium_bytes_per_operation?, Unit::Bytes) + "/op")
}

/// A row for each kind of operation, and two columns for each peer.
fn breakdown(outcomes: &[Outcome]) -> Table {
    let has_breakdown = |series: &&Series| !series.latency_by_operation.is_empty();
    let all = outcomes.iter().flat_map(|outcome| &outcome.series).filter(has_breakdown);
    let peers = distinct(all.map(|series| series.peer.as_str()));
    let columns = peers.iter().flat_map(|peer| [format!("{peer} p50"), format!("{peer} p99")]);
    let mut table =
        Table::new(2, ["Measurement".into(), "Operation".into()].into_iter().chain(columns));
    for outcome in outcomes {
        let mut name = outcome.name.clone();
        for operation in distinct(outcome.series.iter().flat_map(|s| s.latency_by_operation.keys()))
        {
            let cells = peers.iter().flat_map(|peer| {
                let series = find(&outcome.series, peer);
                let latency = series.and_then(|series| series.latency_by_operation.get(operation));
                latency.map_or([None; 2], |latency| [latency.p50, latency.p99]).map(figures::nanos)
            });
            table.add([std::mem::take(&mut name), operation.clone()].into_iter().chain(cells));
        }
    }
    table
}

/// A row for each point, and a column for each peer.
fn sweep(outcome: &Outcome, axis: Axis) -> Table {
    let peers = outcome.swept_peers();
    let columns =
        peers.iter().flat_map(|&peer| [peer.into(), "Spread".into(), "To the medium".into()]);
    let mut table = Table::new(1, [figures::axis_name(axis).to_owned()].into_iter().chain(columns));
    for x in outcome.points() {
        let cells = peers.iter().flat_map(|peer| {
            let Some(series) = outcome.at(peer, x) else { return Default::default() };
            let figure = figures::bandwidth(series).unwrap_or_else(|| figures::median(series));
            [figure, figures::spread(series), to_the_medium(series).unwrap_or_default()]
        });
        table.add([figures::point(axis, x)].into_iter().chain(cells));
    }
    table
}
