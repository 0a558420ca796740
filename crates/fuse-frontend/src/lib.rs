//! Mounts a pmfs pool through FUSE.
