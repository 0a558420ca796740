//! The report, in Prometheus's text format. Dashboards and rules rely on these names.

use std::fmt::Display;

use clap::ValueEnum;
use pmfs_core::{Escaped, QuotaInfo};

use super::alerts::Kind;
use super::report::{Member, Report};

pub fn metrics(report: &Report) -> Vec<String> {
    let pool = [label("uuid", &report.uuid), label("label", &report.label)].join(",");
    let mut page = Page { pool, lines: Vec::new() };
    state(&mut page, report);
    space(&mut page, report);
    quotas(&mut page, &report.quotas);
    activity(&mut page, report);
    devices(&mut page, &report.members);
    health(&mut page, report);
    page.lines
}

fn state(page: &mut Page, report: &Report) {
    let facts = [label("protection", &report.protection), label("durability", report.durability)];
    page.family("pool_info", "How the pool keeps its data.", [(facts.join(","), 1)]);
    page.single("mounted", "Whether the pool is mounted.", report.mounted.into());
    page.single("read_only", "Whether the mount is read-only.", report.read_only.into());
    page.single(
        "survives_power_cut",
        "Whether every operation that has returned survives a power cut.",
        report.survives_power_cut.into(),
    );
    if let Some(restarts) = report.restarts {
        page.single("server_restarts_total", "Times the mount's server was replaced.", restarts);
    }
}

fn space(page: &mut Page, report: &Report) {
    page.single("size_bytes", "The pool's capacity.", report.total_bytes);
    page.single("free_bytes", "Free space, with the reserve.", report.free_bytes);
    page.single("available_bytes", "Free space that files can use.", report.available_bytes);
    page.single("inodes", "Inodes in use.", report.inodes);
    page.single("snapshots", "Snapshots that the pool keeps.", report.snapshots as u64);
}

fn quotas(page: &mut Page, quotas: &[QuotaInfo]) {
    let mut family = |name, help, value: fn(&QuotaInfo) -> Option<u64>| {
        // The inode tells apart the quotas whose paths the caller may not see.
        let sample = |quota: &QuotaInfo| {
            let labels = [label("inode", quota.ino), label("path", Escaped(&quota.path))];
            Some((labels.join(","), value(quota)?))
        };
        page.family(name, help, quotas.iter().filter_map(sample));
    };
    family("quota_limit_bytes", "The space that a tree may use.", |it| Some(it.limit_bytes));
    family("quota_used_bytes", "The space that it uses.", |it| Some(it.used_bytes));
    family("quota_limit_files", "The inodes that a tree may have.", |it| it.limit_files);
    family("quota_used_files", "The inodes that it has.", |it| Some(it.used_files));
}

fn activity(page: &mut Page, Report { counters, .. }: &Report) {
    page.single("operations_total", "Operations that changed the pool.", counters.operations);
    page.single("transactions_total", "Transactions committed.", counters.transactions);
    page.single("read_bytes_total", "File data read from the pool.", counters.bytes_read);
    page.single("written_bytes_total", "File data written to it.", counters.bytes_written);
    page.single("buffered_bytes", "Writes that are not yet durable.", counters.buffered_bytes);
}

fn devices(page: &mut Page, members: &[Member]) {
    let mut family = |name, help, value: fn(&Member) -> Option<u64>| {
        let sample = |(number, member): (usize, &Member)| {
            let path = member.path.as_deref().unwrap_or_default();
            Some(([label("member", number), label("device", path)].join(","), value(member)?))
        };
        page.family(name, help, (1..).zip(members).filter_map(sample));
    };
    family("device_present", "Whether the pool has it.", |it| Some(it.path.is_some().into()));
    family("device_size_bytes", "The member's size.", |it| Some(it.bytes));
    family("device_errors_total", "Damaged copies ever found on it.", |it| Some(it.errors));
    family("device_repairs_total", "Damaged copies ever mended on it.", |it| Some(it.repairs));
    family("device_dirty_shutdowns_total", "As its NVDIMMs count them.", |it| it.dirty_shutdowns);
}

fn health(page: &mut Page, report: &Report) {
    page.single(
        "last_scrub_timestamp_seconds",
        "When the last complete scrub ended, or 0 if none has.",
        report.last_scrub_seconds,
    );
    page.single("damaged_files", "As the last scrub found.", report.counters.known_damage);
    let sample = |&kind: &Kind| {
        let is_raised = report.alerts.iter().any(|alert| alert.kind == kind);
        Some((label("kind", kind.to_possible_value()?.get_name()), is_raised.into()))
    };
    let samples = Kind::value_variants().iter().filter_map(sample);
    page.family("alert", "Whether pmfs info --check reports this.", samples);
}

struct Page {
    /// The labels of every sample, which let several pools' pages stand side by side.
    pool: String,
    lines: Vec<String>,
}

impl Page {
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.describe(name, help);
        self.lines.push(format!("pmfs_{name}{{{}}} {value}", self.pool));
    }

    /// Each sample has its own labels, and a value.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        self.describe(name, help);
        for (labels, value) in samples {
            self.lines.push(format!("pmfs_{name}{{{},{labels}}} {value}", self.pool));
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.lines.push(format!("# HELP pmfs_{name} {help}"));
        self.lines.push(format!("# TYPE pmfs_{name} {kind}"));
    }
}

/// Names come here as printable text, so no line break is left to escape.
fn label(name: &str, value: impl Display) -> String {
    format!("{name}=\"{}\"", value.to_string().replace('\\', r"\\").replace('"', "\\\""))
}
