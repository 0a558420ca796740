//! Rewrites the figures in a Markdown page, and leaves its prose alone.
//!
//! A section runs from a line `<!-- pmfs-bench: NAME -->` to a line `<!-- end -->`. NAME is
//! `machine`, `targets` or a group.

use super::plot::{self, Plot};
use super::tables;
use crate::measurements;
use crate::results::Report;
use anyhow::{Context, Result, ensure};
use std::path::Path;

const END: &str = "<!-- end -->";
/// Beside the page.
const PLOTS: &str = "plots";

/// Fails if [`rewrite`] would not understand the page.
pub fn check(path: &Path) -> Result<()> {
    let known = |name: &str| match name {
        "machine" | "targets" => Ok(String::new()),
        group => measurements::choose(&[group.to_owned()]).map(|_| String::new()),
    };
    fill_page(path, known).map(drop)
}

pub fn rewrite(path: &Path, report: &Report) -> Result<()> {
    let page = fill_page(path, |name| section(name, report))?;
    let plots = path.with_file_name(PLOTS);
    std::fs::create_dir_all(&plots).with_context(|| format!("cannot make {}", plots.display()))?;
    plot::write_all(report, &plots)?;
    std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
}

fn section(name: &str, report: &Report) -> Result<String> {
    Ok(match name {
        "machine" => tables::machine(report),
        "targets" => images(plot::leads(report)) + &tables::targets(report),
        _ => {
            let group = report.groups().find(|group| group[0].group() == name);
            let group = group.with_context(|| format!("the run has no group {name:?}"))?;
            tables::group(group, &|sweep| images(plot::of_sweep(sweep)))
        }
    })
}

fn images(plots: Vec<Plot>) -> String {
    plots.iter().map(|plot| format!("![{}]({PLOTS}/{})\n\n", plot.title, plot.file_name)).collect()
}

fn fill_page(path: &Path, section: impl Fn(&str) -> Result<String>) -> Result<String> {
    let page = std::fs::read_to_string(path).map_err(Into::into);
    let filled = page.and_then(|page| fill(&page, section));
    filled.with_context(|| format!("cannot rewrite {}", path.display()))
}

fn fill(page: &str, section: impl Fn(&str) -> Result<String>) -> Result<String> {
    fn name_in(line: &str) -> Option<&str> {
        line.strip_prefix("<!-- pmfs-bench: ")?.strip_suffix(" -->")
    }
    ensure!(
        page.lines().any(|line| name_in(line).is_some()),
        "it has no <!-- pmfs-bench: NAME --> line"
    );
    let (mut lines, mut filled) = (page.lines(), String::new());
    while let Some(line) = lines.next() {
        filled += &format!("{line}\n");
        if let Some(name) = name_in(line) {
            let next_marker = lines.find(|&line| line == END || name_in(line).is_some());
            ensure!(next_marker == Some(END), "the section {name:?} has no {END} line");
            filled += &format!("\n{}{END}\n", section(name)?);
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shout(page: &str) -> Result<String> {
        fill(page, |name| Ok(name.to_uppercase() + "\n"))
    }

    #[test]
    fn only_the_text_between_markers_changes() {
        let filled = shout("before\n<!-- pmfs-bench: a -->\nold\n<!-- end -->\nafter\n").unwrap();
        assert_eq!(filled, "before\n<!-- pmfs-bench: a -->\n\nA\n<!-- end -->\nafter\n");
        assert_eq!(shout(&filled).unwrap(), filled);
    }

    #[test]
    fn a_missing_end_marker_does_not_swallow_the_prose_after_it() {
        let page = "<!-- pmfs-bench: a -->\nprose\n<!-- pmfs-bench: b -->\n<!-- end -->\n";
        assert_eq!(
            shout(page).unwrap_err().to_string(),
            "the section \"a\" has no <!-- end --> line"
        );
    }
}
