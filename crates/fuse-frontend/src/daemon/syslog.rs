//! Sends the log to syslog, and to standard error for as long as the daemon has one.

use std::ffi::CString;
use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Syslog {
    program: &'static str,
    /// The least serious level that also goes to standard error.
    echo: Level,
}

pub fn install(program: &'static str, echo: Level) {
    if log::set_boxed_logger(Box::new(Syslog { program, echo })).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
    std::panic::set_hook(Box::new(|panic| log::error!("{}", panic.to_string().replace('\n', " "))));
}

impl Log for Syslog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // fuser warns of every request that is refused on purpose.
        metadata.level() == Level::Error || !metadata.target().starts_with("fuser")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let message = record.args().to_string();
        if record.target() == "fuser::reply" && message.ends_with("(os error 2)") {
            // An unmount has cut off the request that this answered.
            return;
        }
        if record.level() <= self.echo {
            let _ = writeln!(std::io::stderr(), "{}: {message}", self.program);
        }
        send(record.level(), &message);
    }

    fn flush(&self) {}
}

#[allow(unsafe_code)]
fn send(level: Level, message: &str) {
    let priority = match level {
        Level::Error => libc::LOG_ERR,
        Level::Warn => libc::LOG_WARNING,
        _ => libc::LOG_INFO,
    };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // SAFETY: all strings end in NUL, the name is static, and the format takes one string.
    unsafe {
        libc::openlog(c"pmfs".as_ptr(), libc::LOG_PID, libc::LOG_DAEMON);
        libc::syslog(priority, c"%s".as_ptr(), message.as_ptr());
    }
}
