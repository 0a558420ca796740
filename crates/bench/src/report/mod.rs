//! Shows a report to people: as tables, as plots, and as sections of a page.

mod figures;
mod layout;
pub mod page;
pub mod plot;
pub mod tables;
