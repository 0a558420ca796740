//! A file system for persistent memory that runs inside your program.
