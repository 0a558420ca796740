//! `pmfs-fuse`, which is also `mount.pmfs` and `mount.fuse.pmfs`.

fn main() -> std::process::ExitCode {
    pmfs_fuse::main()
}
