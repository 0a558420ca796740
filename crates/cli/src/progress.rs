//! Progress bars. They are drawn only if standard error is a terminal, and vanish when dropped.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// For work whose total is known: call the result with the bytes done and their total.
pub fn bounded(activity: &'static str) -> impl FnMut(u64, u64) {
    follow(bar(activity, "{msg} [{wide_bar}] {bytes} of {total_bytes}, {eta} left"))
}

/// The same for a number of files.
pub fn counted(activity: &'static str) -> impl FnMut(u64, u64) {
    follow(bar(activity, "{msg} [{wide_bar}] {human_pos} of {human_len} files, {eta} left"))
}

/// For work that can be cancelled, and is not.
pub fn to_the_end(mut progress: impl FnMut(u64, u64)) -> impl FnMut(u64, u64) -> bool {
    move |done, total| {
        progress(done, total);
        true
    }
}

fn follow(bar: ProgressBar) -> impl FnMut(u64, u64) {
    move |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}

/// For a stream of unknown length.
pub fn open_ended(activity: &'static str) -> ProgressBar {
    bar(activity, "{msg} {bytes} at {bytes_per_sec}, {elapsed}")
}

/// Clears the bars while `print` runs.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    SCREEN.suspend(print)
}

fn bar(activity: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = ProgressBar::hidden().with_style(style.progress_chars("=> "));
    SCREEN.add(bar.with_message(activity))
}
