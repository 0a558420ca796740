//! Measures pmfs beside raw memory and other file systems.
