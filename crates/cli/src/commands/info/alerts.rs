//! When a pool needs attention.

use clap::ValueEnum;
use pmfs_core::{Info, MemberInfo, Space};
use serde::Serialize;

use crate::output::{count, shown};

#[derive(Serialize)]
pub struct Alert {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Kind {
    Damage,
    MissingMember,
    DirtyShutdown,
    Repairs,
    Unmirrored,
    NoSpace,
    LostStores,
}

impl Alert {
    fn new(kind: Kind, message: String) -> Self {
        Self { kind, message }
    }
}

pub fn of_pool(info: &Info, space: &Space) -> Vec<Alert> {
    let members = (1..).zip(&info.members);
    let mut alerts: Vec<_> = members
        .flat_map(|(number, member)| of_member(member, number, info.members.len()))
        .collect();
    let mut raise = |kind, message| alerts.push(Alert::new(kind, message));
    let is_complete = info.members.iter().all(|member| member.path.is_some());
    if let Some(reason) = info.read_only_reason.as_ref().filter(|_| is_complete) {
        raise(Kind::Damage, format!("the pool is read-only: {reason}"));
    }
    if info.counters.known_damage > 0 {
        let files = count(info.counters.known_damage, "damaged file");
        raise(
            Kind::Damage,
            format!("the last scrub found {files}; restore or delete, and scrub again"),
        );
    } else if info.unrepaired > 0 {
        let faults = count(info.unrepaired, "fault");
        raise(
            Kind::Damage,
            format!("{faults} could not be repaired; \"pmfs scrub\" lists the files"),
        );
    }
    if info.lost_stores > 0 {
        let times = count(info.lost_stores, "time");
        let advice = "the log names the inodes; check those files, and scrub to clear this";
        raise(
            Kind::LostStores,
            format!("stores through mmap could not be written {times}; {advice}"),
        );
    }
    // What is free is not known while a log is lost.
    if space.available_bytes == 0 && info.read_only_reason.is_none() {
        raise(
            Kind::NoSpace,
            "no space is available; delete files or snapshots, or grow the pool".into(),
        );
    }
    alerts
}

fn of_member(member: &MemberInfo, number: usize, members: usize) -> Vec<Alert> {
    let mut alerts = Vec::new();
    let mut raise = |kind, message| alerts.push(Alert::new(kind, message));
    let Some(path) = member.path.as_ref().map(shown) else {
        let advice = format!("name its device too, or run \"pmfs replace TARGET {number} DEVICE\"");
        raise(Kind::MissingMember, format!("member {number} of {members} is missing; {advice}"));
        return alerts;
    };
    let scrub = "so writes may be lost; run \"pmfs scrub\"";
    let recorded = member.dirty_shutdowns_recorded;
    if let Some(now) = member.dirty_shutdowns.filter(|&now| now > recorded) {
        raise(
            Kind::DirtyShutdown,
            format!("{path}: dirty shutdowns rose from {recorded} to {now}, {scrub}"),
        );
    }
    if !member.failures.is_empty() {
        let flags = member.failures.join(" and ");
        raise(Kind::DirtyShutdown, format!("{path}: an NVDIMM reports {flags}, {scrub}"));
    }
    if member.repairs_since_clean_scrub > 0 {
        let repairs = count(member.repairs_since_clean_scrub, "repair");
        let advice = "scrub until one finds nothing, and replace the device if they go on";
        raise(Kind::Repairs, format!("{path}: {repairs} since the last clean scrub; {advice}"));
    }
    if member.holds_both_copies {
        let advice = "so the pool would not survive its loss; run \"pmfs remirror\"";
        raise(Kind::Unmirrored, format!("{path} holds both copies of some data, {advice}"));
    }
    alerts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(member: MemberInfo) -> Vec<Kind> {
        let member = MemberInfo { path: Some("/dev/dax0.0".into()), ..member };
        of_member(&member, 1, 1).iter().map(|alert| alert.kind).collect()
    }

    #[test]
    fn only_a_rise_in_dirty_shutdowns_is_an_alert() {
        let counted = |dirty_shutdowns| {
            kinds(MemberInfo { dirty_shutdowns, dirty_shutdowns_recorded: 2, ..Default::default() })
        };
        assert_eq!(counted(Some(3)), [Kind::DirtyShutdown]);
        assert!(counted(Some(2)).is_empty());
        assert!(counted(None).is_empty());
    }

    #[test]
    fn a_failed_save_is_an_alert() {
        let member = MemberInfo { failures: vec!["save_fail".into()], ..Default::default() };
        assert_eq!(kinds(member), [Kind::DirtyShutdown]);
    }
}
