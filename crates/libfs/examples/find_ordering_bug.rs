//! Finds an ordering bug in a small document store, then shows that the fix holds.
//!
//! The store keeps each revision in a file of its own, and the name of the latest in `/current`.
//! Every call is atomic and durable, and the store passes any test that lets it finish. But it
//! deletes the old revision before it points to the new one.

use std::io;

use pmfs::Pmfs;
use pmfs::sim::{Failure, Outcome, Report, Simulation};

fn load(fs: &Pmfs) -> io::Result<String> {
    fs.read_to_string(fs.read_to_string("/current")?)
}

fn save_carelessly(fs: &Pmfs, text: &str) -> io::Result<()> {
    let (old, new) = write_revision(fs, text)?;
    fs.remove_file(old)?;
    fs.write("/current", new)
}

fn save_carefully(fs: &Pmfs, text: &str) -> io::Result<()> {
    let (old, new) = write_revision(fs, text)?;
    fs.write("/current", new)?;
    fs.remove_file(old)
}

/// Returns the paths of the current revision and of the new one.
fn write_revision(fs: &Pmfs, text: &str) -> io::Result<(String, &'static str)> {
    let old = fs.read_to_string("/current")?;
    let new = if old == "/even" { "/odd" } else { "/even" };
    fs.write(new, text)?;
    Ok((old, new))
}

fn create_store(fs: &Pmfs) -> Outcome {
    fs.write("/even", "blank")?;
    Ok(fs.write("/current", "/even")?)
}

/// After a cut the store holds the last text saved, or the one that was being saved.
fn check(fs: &Pmfs, saved: &[&str], saving: Option<&&str>) -> Outcome {
    let text = load(fs).map_err(|error| format!("the document is gone: {error}"))?;
    if text == *saved.last().unwrap_or(&"blank") || saving == Some(&text.as_str()) {
        Ok(())
    } else {
        Err(format!("the document reads {text:?}").into())
    }
}

fn simulate(save: fn(&Pmfs, &str) -> io::Result<()>) -> Result<Report, Failure> {
    let texts = ["outline", "draft", "second draft", "final"];
    Simulation::new().setup(create_store).run_steps(&texts, |fs, text| Ok(save(fs, text)?), check)
}

fn main() -> Outcome {
    let failure = simulate(save_carelessly).err().ok_or("the simulator missed the bug")?;
    println!("Deleting first: {failure}\n");

    let report = simulate(save_carefully)?;
    println!("Deleting last: all {} crash images pass", report.images());
    Ok(())
}

#[test]
fn the_bug_is_found_shrunk_to_one_step_and_replayed() {
    let failure = simulate(save_carelessly).unwrap_err();
    assert_eq!(failure.steps().len(), 1);
    assert!(failure.to_string().contains("the document is gone"), "{failure}");
    assert_eq!(simulate(save_carelessly).unwrap_err().to_string(), failure.to_string());
}

#[test]
fn the_fix_passes() {
    assert!(simulate(save_carefully).unwrap().images() > 100);
}
