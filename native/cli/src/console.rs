//! Everything that is printed. Reports go to stdout, all else to stderr, and no text can steer the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;
use tensorweft::{Error, ErrorKind, Result, Scalar, Tensor};

/// Set in a job of several ranks.
static RANK: OnceLock<usize> = OnceLock::new();

/// Rank 0 prints for all: the others' reports and notes would only repeat its own.
pub fn speak_as(rank: usize) {
    _ = RANK.set(rank);
}

fn is_muted() -> bool {
    RANK.get().is_some_and(|&rank| rank > 0)
}

/// Prints a report. Each item stays one line, whatever names it holds.
pub fn print(lines: &[String]) -> Result<()> {
    write_stdout(&lines.iter().map(|line| plain(line) + "\n").collect::<String>()).map(drop)
}

pub fn print_json(document: &impl Display) -> Result<()> {
    write_stdout(&format!("{document:#}\n")).map(drop)
}

/// Prints the next piece of a text, with its line breaks and tabs. Returns whether anything still reads it.
pub fn stream(text: &str) -> Result<bool> {
    write_stdout(
        &text
            .chars()
            .map(|c| if matches!(c, '\n' | '\t') { c.to_string() } else { plain(&c.to_string()) })
            .collect::<String>(),
    )
}

fn write_stdout(text: &str) -> Result<bool> {
    if is_muted() {
        return Ok(true);
    }
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` may leave early. That is no error, so that the exit status keeps its meaning.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(io_error("write to", "stdout", &cause)),
        written => Ok(written.is_ok()),
    }
}

pub fn note(text: impl Display) {
    if !is_muted() {
        write_stderr(format!("note: {}", plain(&text.to_string())));
    }
}

/// A note of what may differ from rank to rank.
pub fn rank_note(text: impl Display) {
    let rank = RANK.get().map_or(String::new(), |rank| format!("rank {rank}: "));
    write_stderr(format!("note: {rank}{}", plain(&text.to_string())));
}

pub fn error(error: &Error) {
    let lines: Vec<String> = error.to_string().lines().map(plain).collect();
    write_stderr(format!("error: {}", lines.join("\n")));
}

/// In one piece, so that the lines of ranks do not mix.
fn write_stderr(text: String) {
    let _ = io::stderr().write_all((text + "\n").as_bytes());
}

pub fn io_error(verb: &str, path: impl AsRef<Path>, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {verb} {}: {cause}", path.as_ref().display()))
}

/// `text` with escapes in place of control characters and of those that reverse the direction of writing.
pub fn plain(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Indented rows with their columns lined up. The columns at the positions in `numeric` are set to the right.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, numeric: &[usize]) -> Vec<String> {
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100));
    let cell = |(column, text): (usize, &String)| match numeric.contains(&column) {
        true => format!("  {text:>0$}", widths[column]),
        false => format!("  {text:<0$}", widths[column]),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned()).collect()
}

/// An element in JSON, which has no number for NaN or infinity. Python's `float` and JavaScript's `Number` read these
/// strings.
pub fn json_number(value: impl Into<Scalar>) -> Value {
    match value.into() {
        Scalar::Float(value) if value.is_nan() => "NaN".into(),
        Scalar::Float(f64::INFINITY) => "Infinity".into(),
        Scalar::Float(f64::NEG_INFINITY) => "-Infinity".into(),
        Scalar::Float(value) => value.into(),
        Scalar::Int(value) => i64::try_from(value).map_or((value as u64).into(), Value::from),
    }
}

/// Such as `f32[1, 1000]`.
pub fn type_name(tensor: &Tensor) -> Result<String> {
    Ok(format!("{}{:?}", tensor.dtype()?, tensor.shape()?))
}

/// `1 text` or `2 texts`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
