//! The choice between a table and JSON.

use std::io;

use serde::Serialize;

use super::screen::{self, Screen};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl OutputArgs {
    /// Only the form that is asked for is built.
    pub fn print<T: Serialize>(&self, json: impl FnOnce() -> T, table: impl FnOnce() -> Screen) -> io::Result<()> {
        match self.output {
            Format::Json => screen::print_json(&json()),
            Format::Table => table().show(),
        }
    }
}
