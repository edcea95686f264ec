//! Output. Every piece of text is defused on its way here, and a reader that has gone away is no error.

use std::{
    env,
    io::{self, BufWriter, IsTerminal, Write},
};

use serde::Serialize;

use crate::explain::text;

const JSON_BUFFER: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
}

impl Tone {
    fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Strong => Some("1"),
            Self::Faint => Some("2"),
            Self::Good => Some("32"),
            Self::Caution => Some("33"),
            Self::Bad => Some("1;31"),
        }
    }
}

/// Text for people, gathered and then printed at once.
#[derive(Default)]
pub struct Screen {
    text: String,
    colour: bool,
}

impl Screen {
    pub fn for_stdout() -> Self {
        let unwanted = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { text: String::new(), colour: io::stdout().is_terminal() && !unwanted && !dumb }
    }

    /// Continues the current line.
    pub fn put(&mut self, tone: Tone, text: impl AsRef<str>) -> &mut Self {
        let text = text::printable(text.as_ref());
        match tone.code().filter(|_| self.colour) {
            Some(code) => self.text.extend(["\x1b[", code, "m", text.as_ref(), "\x1b[0m"]),
            None => self.text.push_str(&text),
        }
        self
    }

    /// Ends the current line with `text`.
    pub fn line(&mut self, tone: Tone, text: impl AsRef<str>) {
        self.put(tone, text).text.push('\n');
    }

    /// One blank line, unless there is one already or nothing above.
    pub fn gap(&mut self) -> &mut Self {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
        self
    }

    /// Says that prices are estimates, and how to get real ones.
    pub fn note_estimates(&mut self) {
        let note = "Prices are estimates. For real ones, save `headroom catalog` to a file and pass it as --catalog.";
        self.gap().line(Tone::Faint, note);
    }

    pub fn show(&self) -> io::Result<()> {
        print(self.text.as_bytes())
    }

    #[cfg(test)]
    pub fn text(&self) -> &str {
        &self.text
    }
}

pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    forgive_closed_pipe(out.write_all(bytes).and_then(|()| out.flush()))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(JSON_BUFFER, io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from);
    forgive_closed_pipe(written.and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()))
}

/// One line on standard error.
pub fn remark(label: &str, message: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{label}: {}", text::printable(message));
}

fn forgive_closed_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_escapes_are_our_own() {
        for (colour, expected) in [(true, "\x1b[1m\u{fffd}[2J\x1b[0m\n"), (false, "\u{fffd}[2J\n")] {
            let mut screen = Screen { colour, ..Screen::default() };
            screen.line(Tone::Strong, "\x1b[2J");
            assert_eq!(screen.text(), expected);
        }
    }
}
