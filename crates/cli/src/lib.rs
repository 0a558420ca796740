//! The pmfs command: format, inspect, check and copy pools.
