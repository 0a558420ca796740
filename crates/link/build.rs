//! Compiles this crate a second time, as the library that `pmfs run` preloads.
//!
//! `cargo install` installs only programs, so the `pmfs` command carries the library within itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let setting = |name: &str| env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preloaded, can_preload)");
    let can_preload = setting("CARGO_CFG_TARGET_ENV") == "gnu"
        && matches!(&*setting("CARGO_CFG_TARGET_ARCH"), "x86_64" | "aarch64");
    if can_preload {
        println!("cargo::rustc-cfg=can_preload");
    }
    if env::var_os("CARGO_FEATURE_LIBRARY").is_none() {
        return;
    }

    let library = PathBuf::from(setting("OUT_DIR")).join("libpmfs-preload.so");
    if !can_preload {
        return std::fs::write(library, []).expect("cannot write to the build directory");
    }
    let mut rustc = Command::new(setting("RUSTC"));
    rustc.args(["src/lib.rs", "--crate-name=pmfs_preload", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cfg=preloaded", "--cfg=can_preload", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    // A thread that is cancelled in a real call is unwound through the hook that made it.
    rustc.arg("-Cforce-unwind-tables");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("--target").arg(setting("TARGET")).arg("-o").arg(library);
    assert!(rustc.status().expect("cannot run rustc").success(), "the library did not compile");
}
