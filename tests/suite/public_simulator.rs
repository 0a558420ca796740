//! `pmfs::sim`, as a program that tests its own recovery uses it.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use pmfs::Pmfs;
use pmfs::sim::{Outcome, Progress, Simulation};

fn with_empty_file() -> Simulation<'static> {
    Simulation::new().pool_size(4 << 20).setup(|fs| Ok(fs.write("/file", "")?))
}

fn write_without_sync(fs: &Pmfs, progress: &Progress<'_>) -> Outcome {
    pmfs::File::options().write(true).open(fs, "/file")?.write_all_at(b"text", 0)?;
    progress.acknowledge();
    Ok(())
}

fn acknowledged_text_is_there(fs: &Pmfs, acknowledged: usize) -> Outcome {
    assert!(acknowledged == 0 || fs.read("/file")? == b"text", "the text is lost");
    Ok(())
}

#[test]
fn a_check_sees_the_state_before_and_after_and_never_its_own_changes() {
    let mut seen = BTreeSet::new();
    let check = |fs: &Pmfs, acknowledged| {
        seen.insert((acknowledged, fs.read_to_string("/file")?));
        Ok(fs.write("/file", "changed by the check")?)
    };
    with_empty_file().run(write_without_sync, check).unwrap();
    assert!(seen.into_iter().eq([(0, "".into()), (0, "text".into()), (1, "text".into())]));
}

#[test]
fn a_missing_sync_is_found_only_with_a_write_buffer() {
    with_empty_file().run(write_without_sync, acknowledged_text_is_there).unwrap();
    let buffered = with_empty_file().buffer(1 << 20).seed(7);
    let failure =
        buffered.run(write_without_sync, acknowledged_text_is_there).unwrap_err().to_string();
    assert!(failure.contains("seed 7") && failure.contains("the text is lost"), "{failure}");
}

#[test]
fn a_failure_keeps_only_the_steps_that_it_needs() {
    let steps = ["/a", "/b", "/c", "/d", "/e", "/f", "/g"];
    let check =
        |fs: &Pmfs, _: &[&str], _: Option<&&str>| match fs.exists("/b")? && fs.exists("/f")? {
            true => Err("both exist".into()),
            false => Ok(()),
        };
    let failure = with_empty_file().run_steps(&steps, |fs, dir| Ok(fs.create_dir(dir)?), check);
    assert_eq!(failure.unwrap_err().steps(), [r#""/b""#, r#""/f""#]);
}

#[test]
fn a_failure_before_any_cut_says_where_it_happened() {
    let complaint = |simulation: Simulation<'_>| {
        simulation.run(write_without_sync, acknowledged_text_is_there).unwrap_err().to_string()
    };
    assert!(complaint(Simulation::new().pool_size(u64::MAX)).contains("between 4 MiB and 4 GiB"));
    assert!(complaint(Simulation::new().setup(|_| Err("no".into()))).ends_with("in the setup: no"));
    assert!(complaint(Simulation::new()).contains("in the workload, before any cut"));
}
