//! The `pmfs-bench` command.

fn main() -> std::process::ExitCode {
    pmfs_bench::main()
}
