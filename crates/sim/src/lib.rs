//! The power-failure simulator of the pmfs file system.
