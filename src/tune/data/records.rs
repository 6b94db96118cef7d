//! Splits a data file into records of named fields, each with its line.

use serde_json::{Map, Value, value::RawValue};

use super::{Error, Given, Result};

/// The names of the field that holds the state.
pub const STATE: [&str; 2] = ["state", "text"];
/// The name of the field that holds a lone label.
pub const LABEL: &str = "label";

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down a sheet its header may be, below titles and notes.
const HEADER_ROWS: usize = 20;
/// Put on a line after a sheet. The reader lets an open quote run to the end, and then takes this in.
const END: &str = "\0";

pub struct Record {
    pub line: usize,
    fields: Vec<(String, Value)>,
}

impl Record {
    /// The field with one of `names`, in any letter case, unless it is absent or null.
    pub fn field(&self, names: &[&str]) -> Result<Option<&Value>, String> {
        let mut found = self.fields.iter().filter(|(key, value)| is_one_of(key, names) && !value.is_null());
        match (found.next(), found.next()) {
            (Some((first, _)), Some((second, _))) => {
                Err(format!("it has both `{first}` and `{second}`; keep one"))
            }
            (field, _) => Ok(field.map(|(_, value)| value)),
        }
    }
}

fn is_one_of(key: &str, names: &[&str]) -> bool {
    let key = key.trim().to_lowercase();
    names.iter().any(|name| name.to_lowercase() == key)
}

/// Hands each record of `text` to `take`, and puts the line on whatever it objects.
pub fn each(text: &str, given: &Given, mut take: impl FnMut(Record) -> Result<(), String>) -> Result<()> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = Lines { text: text.as_bytes(), offset: 0, line: 1 };
    let take = |offset: usize, fields: Result<Vec<(String, Value)>, String>| {
        let line = lines.at(offset);
        fields.and_then(|fields| take(Record { line, fields })).map_err(|reason| Error::Row { line, reason })
    };
    match text.trim_start().chars().next() {
        None => Ok(()),
        Some('{' | '[') => json(&text, take),
        Some(_) => sheet(&format!("{text}\n{END}"), given, take),
    }
}

/// Finds the lines of ascending offsets.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    /// The line of the first character from `offset` on that is no line break.
    fn at(&mut self, offset: usize) -> usize {
        let offset = offset + self.text[offset..].iter().take_while(|&&byte| byte == b'\n').count();
        self.line += self.text[self.offset..offset].iter().filter(|&&byte| byte == b'\n').count();
        self.offset = offset;
        self.line
    }
}

type Fields = Result<Vec<(String, Value)>, String>;

/// Objects one after another, or in arrays.
fn json(text: &str, mut take: impl FnMut(usize, Fields) -> Result<()>) -> Result<()> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    loop {
        // A row that is cut off only fails on a later line, so the error names where it starts.
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        let value = match values.next() {
            None => return Ok(()),
            Some(Ok(value)) => value,
            Some(Err(error)) => return take(start, Err(format!("it is not JSON: {error}"))),
        };
        for row in serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_else(|_| vec![value]) {
            let fields = serde_json::from_str::<Map<String, Value>>(row.get());
            let fields =
                fields.map_err(|error| format!("it must be an object with a state and a label: {error}"));
            take(row.get().as_ptr().addr() - text.as_ptr().addr(), fields.map(Vec::from_iter))?;
        }
    }
}

/// Rows below a header, with whichever delimiter makes that header.
fn sheet(text: &str, given: &Given, mut take: impl FnMut(usize, Fields) -> Result<()>) -> Result<()> {
    let labels: Vec<&str> = given.questions.keys().map(String::as_str).chain([LABEL]).collect();
    let has = |row: &csv::StringRecord, names: &[&str]| row.iter().any(|cell| is_one_of(cell, names));
    let below_header = |delimiter: u8| {
        let mut format = csv::ReaderBuilder::new();
        format.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = format.from_reader(text.as_bytes()).into_records();
        let header =
            rows.by_ref().take(HEADER_ROWS).flatten().find(|row| has(row, &STATE) && has(row, &labels))?;
        Some((header, rows))
    };
    let (header, rows) = DELIMITERS.into_iter().find_map(below_header).ok_or_else(|| {
        let labels = labels.join("` or `");
        Error::Data(format!(
            "it is neither JSON Lines nor CSV with a column `state` or `text` and a column `{labels}`"
        ))
    })?;
    for row in rows {
        let row = row.map_err(|error| Error::Data(error.to_string()))?;
        let filled = || row.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        if filled().all(|(_, cell)| cell == END) {
            continue;
        }
        let field = |(column, cell): (usize, &str)| {
            if cell.ends_with(END) {
                return Err("a quote opens and is never closed".into());
            }
            let name = header
                .get(column)
                .ok_or("it has more cells than the header; quote a text that holds the delimiter")?;
            Ok((name.to_owned(), Value::from(cell)))
        };
        take(row.position().map_or(0, |position| position.byte() as usize), filled().map(field).collect())?;
    }
    Ok(())
}
