//! `pmfs._native`: the `pmfs` crate as Python classes. `python/pmfs` builds the package on it.
//!
//! Any call into the library can wait for a transaction whose thread needs the GIL to go on. So
//! every call, and every drop, happens with the GIL released.

mod arguments;
mod buffer;
mod error;
mod file;
mod handle;
mod map;
mod opening;
mod pool;
mod reports;
mod scope;
mod session;
mod sim;
mod transaction;

#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    #[pymodule_export]
    use crate::{
        file::File,
        map::Map,
        opening::{connect, create_pool, format, grow, open_pool, rollback},
        pool::Pool,
        scope::Scope,
        sim::{Progress, simulate, simulate_steps},
        transaction::Transaction,
    };

    /// Lets go of what a forked child cannot use.
    #[pyo3::pyfunction]
    fn after_fork() {
        crate::transaction::forget_inherited();
        crate::map::make_inherited_private();
    }
}
