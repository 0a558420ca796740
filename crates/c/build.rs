//! Tells the linker what is particular to the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The number goes up with any change that breaks a compiled program.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpmfs.so.0");
    // Its SIGBUS handler stays installed, so `dlclose` must not take the code away.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
