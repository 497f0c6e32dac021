//! Tables as spreadsheets, pandas and `datasets` save them: CSV, TSV, JSON Lines, or a JSON list of objects.

use std::path::Path;

use serde_json::{Map, Value};
use tensorweft::{Error, ErrorKind, Result, read_file};

/// What Windows-1252 has from 0x80 on, where it differs from Latin-1.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    /// For messages, as in "line 3".
    pub place: String,
    /// A cell of a CSV file is a string.
    pub cells: Map<String, Value>,
}

pub fn is_table(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    ["csv", "tsv", "txt", "json", "jsonl", "ndjson"].iter().any(|known| extension == *known)
}

fn damaged(message: String, help: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, message).with_help(help)
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let text = decode(&read_file(path)?, path).map_err(|error| error.at(path.display()))?;
        let is_json =
            path.extension().is_some_and(|extension| extension.to_string_lossy().to_lowercase().contains("json"));
        let table = if is_json { from_json(&text) } else { from_csv(&text) };
        let has_rows = |table: Self| match table.rows.is_empty() {
            true => Err(damaged("it has no rows".into(), "give a line of column names, and then one for each example")),
            false => Ok(table),
        };
        table.and_then(has_rows).map_err(|error| error.at(path.display()))
    }
}

/// Excel writes UTF-8 with a byte order mark, UTF-16, or the system's code page.
fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = units.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
        text.filter(|_| rest.is_empty())
            .ok_or_else(|| damaged("its UTF-16 is damaged".into(), "save it again as UTF-8"))
    };
    match bytes {
        [0xff, 0xfe, units @ ..] => return utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => return utf16(units, u16::from_be_bytes),
        _ => {}
    }
    let cause = match str::from_utf8(bytes) {
        Ok(text) => return Ok(text.trim_start_matches('\u{feff}').into()),
        Err(cause) => cause,
    };
    // Western text has few letters beyond ASCII. Any other code page would be misread.
    let is_western = bytes.iter().filter(|byte| !byte.is_ascii()).count() * 10 <= bytes.len();
    if !is_western || bytes.contains(&0) || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        let line = 1 + bytes[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        return Err(damaged(format!("line {line} is not UTF-8"), "save it again as UTF-8"));
    }
    crate::console::note(format_args!("{} is not UTF-8, and is read as Windows-1252", path.display()));
    let letter =
        |&byte: &u8| byte.checked_sub(0x80).and_then(|at| WINDOWS_1252.chars().nth(at.into())).unwrap_or(byte.into());
    Ok(bytes.iter().map(letter).collect())
}

fn from_json(text: &str) -> Result<Table> {
    let help = "give one object a line, such as {\"text\": \"...\", \"label\": \"...\"}, or a list of those";
    let parse = |text: &str| serde_json::from_str::<Value>(text);
    let mut values = Vec::new();
    if text.trim_start().starts_with('[') {
        let list = parse(text).map_err(|cause| damaged(format!("it is not JSON: {cause}"), help))?;
        let items = list.as_array().into_iter().flatten().cloned();
        values.extend((1..).zip(items).map(|(number, item)| (format!("item {number}"), item)));
    } else {
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            let value = parse(line)
                .map_err(|cause| damaged(format!("line {number} is not JSON, at column {}", cause.column()), help))?;
            values.push((format!("line {number}"), value));
        }
    }
    let mut table = Table { columns: Vec::new(), rows: Vec::new() };
    for (place, value) in values {
        let Value::Object(cells) = value else { return Err(damaged(format!("{place} is not an object"), help)) };
        for column in cells.keys() {
            if !table.columns.contains(column) {
                table.columns.push(column.clone());
            }
        }
        table.rows.push(Row { place, cells });
    }
    Ok(table)
}

fn from_csv(text: &str) -> Result<Table> {
    let text = text.replace("\r\n", "\n");
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    let header = text.trim_start_matches('\n').lines().next().unwrap_or_default();
    // Of equally many, the last wins.
    let delimiter =
        ['|', ';', '\t', ','].into_iter().max_by_key(|&delimiter| header.matches(delimiter).count()).unwrap_or(',');
    let mut reader = CsvReader { rest: &text, line: 1, delimiter };
    let columns: Vec<String> =
        reader.record()?.map_or_else(Vec::new, |(_, names)| names.iter().map(|name| name.trim().into()).collect());
    if let Some((_, name)) =
        columns.iter().enumerate().find(|(at, name)| !name.is_empty() && columns[..*at].contains(name))
    {
        return Err(damaged(format!("it has two columns named {name:?}"), "begin it with a line of different names"));
    }
    let mut rows = Vec::new();
    while let Some((line, cells)) = reader.record()? {
        // Spreadsheets write the rows that were once in use.
        if cells.iter().all(String::is_empty) {
            continue;
        }
        if cells.len() != columns.len() {
            let message = format!("line {line} has {} cells, and the first has {}", cells.len(), columns.len());
            return Err(damaged(
                message,
                &format!("put a text that holds {delimiter:?} or a line break in double quotes"),
            ));
        }
        rows.push(Row {
            place: format!("line {line}"),
            cells: columns.iter().cloned().zip(cells.into_iter().map(Value::String)).collect(),
        });
    }
    Ok(Table { columns, rows })
}

struct CsvReader<'a> {
    rest: &'a str,
    line: usize,
    delimiter: char,
}

impl CsvReader<'_> {
    /// The next record's line and its cells.
    fn record(&mut self) -> Result<Option<(usize, Vec<String>)>> {
        self.skip(self.rest.len() - self.rest.trim_start_matches('\n').len());
        if self.rest.is_empty() {
            return Ok(None);
        }
        let line = self.line;
        let mut cells = vec![self.cell()?];
        while self.rest.starts_with(self.delimiter) {
            self.skip(1);
            cells.push(self.cell()?);
        }
        Ok(Some((line, cells)))
    }

    fn cell(&mut self) -> Result<String> {
        let ends = [self.delimiter, '\n'];
        let mut len = self.rest.find(ends).unwrap_or(self.rest.len());
        let mut cell = self.rest[..len].to_owned();
        if let Some(inner) = self.rest.trim_start_matches(' ').strip_prefix('"') {
            let closed = closing_quote(inner)
                .filter(|&end| inner[end + 1..].chars().next().is_none_or(|next| ends.contains(&next)));
            // Many TSV files quote nothing, so a text may well begin with a quote. It then never runs over a tab.
            match closed.filter(|&end| self.delimiter != '\t' || !inner[..end].contains('\t')) {
                Some(end) => {
                    cell = inner[..end].replace("\"\"", "\"");
                    len = self.rest.len() - inner.len() + end + 1;
                }
                None if self.delimiter == '\t' => {}
                None => {
                    let message = format!("line {} has a quote that does not end with its cell", self.line);
                    return Err(damaged(message, "close it, and double each quote within a quoted text"));
                }
            }
        }
        self.skip(len);
        Ok(cell)
    }

    fn skip(&mut self, len: usize) {
        let (skipped, rest) = self.rest.split_at(len);
        self.line += skipped.matches('\n').count();
        self.rest = rest;
    }
}

/// The position of the first quote that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(at);
        }
        from = at + 2;
    }
}
