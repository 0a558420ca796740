//! The options that label a mount. They go to the kernel's security module as they are.

use std::io::{self, ErrorKind};

use pmfs_core::Escaped;

use crate::mount::explain;

struct Module {
    name: &'static str,
    /// Registered only while the module is in force.
    file_system: &'static str,
    options: &'static [&'static str],
}

const MODULES: [Module; 2] = [
    Module {
        name: "SELinux",
        file_system: "selinuxfs",
        options: &["context", "fscontext", "defcontext", "rootcontext"],
    },
    Module {
        name: "Smack",
        file_system: "smackfs",
        options: &[
            "smackfsdef",
            "smackfsdefault",
            "smackfsfloor",
            "smackfshat",
            "smackfsroot",
            "smackfstransmute",
        ],
    },
];

pub fn is_label(option: &str) -> bool {
    module_of(option).is_some()
}

/// Refuses a label that no module would apply. The kernel would give no reason at a mount, and
/// would skip the label at a remount.
pub fn require_modules(labels: &[String]) -> io::Result<()> {
    for (label, module) in labels.iter().filter_map(|label| Some((label, module_of(label)?))) {
        let registered = std::fs::read_to_string("/proc/filesystems")
            .map_err(|error| explain(error, "cannot list the file systems; is /proc mounted?"))?;
        if !registered.split_whitespace().any(|name| name == module.file_system) {
            let shown = Escaped(label.as_bytes());
            let message = format!("option {shown} needs {}, which is not enabled", module.name);
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}

fn module_of(option: &str) -> Option<&'static Module> {
    let name = option.split_once('=').map_or(option, |(name, _)| name);
    MODULES.iter().find(|module| module.options.contains(&name))
}
