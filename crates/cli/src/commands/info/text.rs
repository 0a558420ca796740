//! The report, for people.

use super::alerts::Alert;
use super::report::{BytesByUse, Counters, Member, Report};
use crate::output::{count, size};

fn row(label: &str, value: impl std::fmt::Display) -> String {
    format!("{label:14}{value}")
}

pub fn outline(report: &Report) -> Vec<String> {
    let mut rows = vec![row("UUID", &report.uuid)];
    rows.extend((!report.label.is_empty()).then(|| row("Label", &report.label)));
    rows.extend(report.members.iter().map(|member| row("Device", describe(member))));
    rows.push(row("Protection", &report.protection));
    rows.push(row("Durability", &report.durability_in_words));
    let (available, total) = (size(report.available_bytes), size(report.total_bytes));
    rows.push(row("Space", format!("{available} available of {total}")));
    if report.unpaired_bytes > 0 {
        let unused = size(report.unpaired_bytes);
        rows.push(row("Unused", format!("{unused}, until another device has room to mirror it")));
    }
    rows
}

pub fn full(report: &Report) -> Vec<String> {
    let mut rows = outline(report);
    rows.extend(report.usage.iter().flat_map(usage));
    let contents = [count(report.inodes, "inode"), count(report.snapshots as u64, "snapshot")];
    rows.push(row("Contents", contents.join(", ")));
    rows.extend(report.writable_maps.iter().map(|map| {
        let (bytes, inode, holder) = (size(map.bytes), map.inode, &map.holder);
        row("Mapped", format!("{bytes} of inode {inode}, for writing, by {holder}"))
    }));
    rows.push(row("Format", format!("version {}", report.format_version)));
    rows.push(row("State", state(report)));
    rows.extend(report.server_pid.zip(report.restarts).map(|(pid, restarts)| {
        row("Server", format!("pid {pid}, after {}", count(restarts, "restart")))
    }));
    rows.push(row("Copy routine", &report.copy_routine));
    if let Some(capacity) = report.write_buffer_bytes {
        let (held, capacity) = (size(report.counters.buffered_bytes), size(capacity));
        let write_backs = count(report.counters.write_backs, "write-back");
        rows.push(row(
            "Write buffer",
            format!("{held} of {capacity} not yet durable, {write_backs}"),
        ));
    }
    rows.extend(counters(&report.counters));
    rows.push(row("Last scrub", report.last_scrub.as_deref().unwrap_or("none recorded")));
    rows.extend(health(&report.alerts).iter().map(|line| row("Health", line)));
    rows
}

pub fn health(alerts: &[Alert]) -> Vec<&str> {
    if alerts.is_empty() {
        return vec!["healthy"];
    }
    alerts.iter().map(|alert| alert.message.as_str()).collect()
}

fn describe(member: &Member) -> String {
    let mut facts = vec![member.path.clone().unwrap_or("missing".into()), size(member.bytes)];
    facts.extend(member.backing.map(String::from));
    facts.extend(member.numa_node.map(|node| format!("node {node}")));
    facts.extend(member.dirty_shutdowns.map(|number| count(number, "dirty shutdown")));
    if member.errors > 0 {
        facts.extend([count(member.errors, "error"), count(member.repairs, "repair")]);
    }
    facts.join(", ")
}

fn usage(usage: &BytesByUse) -> [String; 8] {
    [
        ("  file data", usage.data),
        ("  logs", usage.logs),
        ("  inodes", usage.slots),
        ("  snapshots", usage.snapshots),
        ("  redundancy", usage.redundancy),
        ("  headers", usage.headers),
        ("  retired", usage.retired),
        ("  reserve", usage.reserve),
    ]
    .map(|(label, bytes)| row(label, size(bytes)))
}

fn state(report: &Report) -> String {
    let (state, after_a_crash) = match (report.mounted, report.read_only) {
        (false, _) => ("not mounted", "; not closed cleanly, so the next mount recovers it"),
        (true, false) => ("mounted", "; recovered after a crash"),
        (true, true) => ("mounted read-only", "; recovered after a crash"),
    };
    [state, if report.recovered { after_a_crash } else { "" }].concat()
}

fn counters(counters: &Counters) -> [String; 4] {
    let Counters { operations, dropped_operations, metadata_repairs, data_repairs, .. } = counters;
    let transactions = count(counters.transactions, "transaction");
    let (read, written) = (size(counters.bytes_read), size(counters.bytes_written));
    let (logs, pages) =
        (count(counters.logs_cleaned, "log"), count(counters.log_pages_freed, "page"));
    let (failed, retired) = (counters.unrepairable, count(counters.retired_pages, "page"));
    [
        row(
            "Operations",
            format!("{operations}, {transactions}, {dropped_operations} dropped by recovery"),
        ),
        row("Traffic", format!("{read} read, {written} written")),
        row("Cleaning", format!("{logs} cleaned, {pages} freed")),
        row(
            "Repairs",
            format!(
                "{metadata_repairs} of metadata, {data_repairs} of data, {failed} failed, {retired} retired"
            ),
        ),
    ]
}
