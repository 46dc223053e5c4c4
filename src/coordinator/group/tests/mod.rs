//! The coordinator on a fake clock, as clients see it.

mod formats;
mod harness;
mod scale;
mod script;
mod simulation;
