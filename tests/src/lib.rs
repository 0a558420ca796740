//! Model, power-cut and damage tests of pmfs.
