//! A table of texts: with labels for a classifier, and without for a language model.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tensorweft::train::Loss;
use tensorweft::{DType, Error, Head, Model, Port, Result, Tensor, Tokenizer};

use super::examples::{Examples, MakeBatch, split};
use super::labels::{Labelled, normalised};
use super::table::{Row, Table};
use crate::console::{counted, note};
use crate::model::read_json;

const LABEL_COLUMNS: [&str; 8] = ["label", "labels", "target", "class", "category", "sentiment", "intent", "score"];
const TEXT_COLUMNS: [&[&str]; 11] = [
    &["sentence1", "sentence2"],
    &["premise", "hypothesis"],
    &["question1", "question2"],
    &["question", "sentence"],
    &["text1", "text2"],
    &["text", "text_pair"],
    &[CHAT_COLUMN],
    &["text"],
    &["sentence"],
    &["review"],
    &["content"],
];
const CHAT_COLUMN: &str = "messages";
const USUAL_MAX_LENGTH: usize = 512;
const SHORTEST_BATCH: usize = 16;
/// The target of padding.
const IGNORED: i64 = -100;

#[derive(clap::Args)]
#[command(next_help_heading = "Texts")]
pub struct TextArgs {
    /// The column of the texts; give it twice for pairs [default: text, sentence, messages, or the only other one]
    #[arg(long, value_name = "NAME")]
    text_column: Vec<String>,
    /// The column of the labels. Without one, a language model learns to continue the texts [default: label or the like]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// The tokens that are kept of a text [default: 512, or the model's limit if that is lower]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZeroUsize>,
}

struct Columns {
    texts: Vec<String>,
    label: Option<String>,
}

/// For each of the model's inputs, a number for each token.
type Encoded = Vec<Vec<i64>>;

impl TextArgs {
    pub fn are_given(&self) -> bool {
        !self.text_column.is_empty() || self.label_column.is_some() || self.max_length.is_some()
    }

    pub fn examples(&self, model: &Model, path: &Path, test_path: Option<&Path>, seed: u64) -> Result<Examples> {
        let table = Table::read(path)?;
        let columns = self.columns(&table.columns, model).map_err(|error| error.at(path.display()))?;
        let tests = test_path.map(|path| Ok::<_, Error>((path, Table::read(path)?))).transpose()?;
        let given_tests = tests.as_ref().map_or(0, |(_, table)| table.rows.len());
        let tables: Vec<(&Path, Table)> = [(path, table)].into_iter().chain(tests).collect();

        let label = |column: &String| each_row(&tables, |row| cell(row, column).map(|label| normalised(&label)));
        let labels = columns.label.as_ref().map(label).transpose()?;
        let labelled =
            labels.map(|labels| Labelled::new(model, Head::SequenceClassification, &labels, seed)).transpose()?;
        let model = labelled.as_ref().map_or(model, |labelled| &labelled.model).clone();

        let tokenizer = Tokenizer::for_model(&model)?;
        let wanted = self.max_length.map_or(USUAL_MAX_LENGTH, NonZeroUsize::get);
        let max_length = tokenizer.max_length().map_or(wanted, |limit| limit.min(wanted));
        let encoder = Encoder { tokenizer: tokenizer.with_max_length(max_length), ports: model.inputs(), max_length };
        let end_token = if labelled.is_none() { end_token(&model)? } else { None };
        let encoded = each_row(&tables, |row| match labelled {
            Some(_) => encoder.to_classify(row, &columns.texts),
            None => encoder.to_continue(row, &columns.texts[0], end_token),
        })?;
        if let cut @ 1.. = encoded.iter().filter(|(_, is_cut)| *is_cut).count() {
            note(format_args!("{} cut to {max_length} tokens; --max-length decides that", counted(cut, "text")));
        }

        let encoded: Arc<[Encoded]> = encoded.into_iter().map(|(inputs, _)| inputs).collect();
        let contents: Vec<_> = encoded
            .iter()
            .map(|inputs| inputs.iter().flatten().flat_map(|number| number.to_le_bytes()).collect())
            .collect();
        let learns_next_token = labelled.is_none();
        let make_batch: MakeBatch = Arc::new(move |rows, targets| {
            let texts: Vec<&Encoded> = rows.iter().map(|&row| &encoded[row]).collect();
            let targets = if learns_next_token { encoder.padded(&texts, 0, IGNORED)? } else { targets };
            Ok((encoder.batch(&texts)?, targets))
        });
        let targets_at = |rows: &[usize]| match &labelled {
            Some(labelled) => labelled.targets_at(rows),
            None => Ok(Tensor::full(0i64, &[rows.len()])),
        };
        let [train, test] = split(&contents, given_tests, seed, &targets_at, &make_batch)?;
        let loss = match &labelled {
            Some(labelled) => labelled.is_regression.then(Loss::mean_squared_error),
            None => Some(Loss::next_token()),
        };
        Ok(Examples { model, train, test, loss })
    }

    fn columns(&self, present: &[String], model: &Model) -> Result<Columns> {
        let refusal =
            |what: String, help: &str| Error::invalid(format!("{what}; its columns are {present:?}")).with_help(help);
        let find = |name: &str| {
            let exact = present.iter().find(|column| *column == name);
            exact.or_else(|| present.iter().find(|column| column.eq_ignore_ascii_case(name))).cloned()
        };
        let named = |name: &String| {
            find(name).ok_or_else(|| refusal(format!("it has no column {name:?}"), "name one of those"))
        };
        let label = match &self.label_column {
            Some(name) => Some(named(name)?),
            None => LABEL_COLUMNS.into_iter().find_map(find),
        };
        let usual =
            || TEXT_COLUMNS.iter().find_map(|names| names.iter().copied().map(find).collect::<Option<Vec<_>>>());
        // pandas writes its index without a name.
        let is_index = |name: &str| ["", "id", "idx", "index", "unnamed: 0"].contains(&&name.to_lowercase()[..]);
        let others = || {
            present
                .iter()
                .filter(|&column| Some(column) != label.as_ref() && !is_index(column))
                .cloned()
                .collect::<Vec<_>>()
        };
        let texts = match &self.text_column[..] {
            [] => usual().or(Some(others()).filter(|others| others.len() == 1)),
            names => Some(names.iter().map(named).collect::<Result<_>>()?),
        };
        if label.is_none() && model.head() != Some(Head::CausalLm) {
            let help = "name it with --label-column, and begin the file with the names of its columns";
            return Err(refusal("it has no column of labels, which all but a language model need".into(), help));
        }
        let texts = texts.ok_or_else(|| {
            refusal("it is not clear which column has the texts".into(), "name it with --text-column")
        })?;
        if texts.len() > 1 + usize::from(label.is_some()) {
            return Err(Error::invalid(format!("there are too many columns of texts: {texts:?}"))
                .with_help("give --text-column once, or twice for a classifier of pairs"));
        }
        Ok(Columns { texts, label })
    }
}

/// What `read` makes of each row. An error says which that was.
fn each_row<T>(tables: &[(&Path, Table)], read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    let rows = tables.iter().flat_map(|(path, table)| table.rows.iter().map(move |row| (path, row)));
    rows.map(|(path, row)| read(row).map_err(|error| error.at(format_args!("{}, {}", path.display(), row.place))))
        .collect()
}

fn cell(row: &Row, column: &str) -> Result<String> {
    match row.cells.get(column) {
        Some(Value::String(text)) if !text.trim().is_empty() => Ok(text.clone()),
        Some(value @ (Value::Number(_) | Value::Bool(_))) => Ok(value.to_string()),
        Some(Value::Array(_) | Value::Object(_)) => Err(Error::unsupported(format!("its {column:?} is not one value"))
            .with_help("give each example one text and one label; train on others with the library")),
        _ => Err(Error::invalid(format!("it has no {column:?}")).with_help("fill that in, or remove the row")),
    }
}

fn end_token(model: &Model) -> Result<Option<u32>> {
    let config: Value = model.side_file("config.json")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default();
    let ids = &config["eos_token_id"];
    Ok(ids.as_u64().or(ids[0].as_u64()).and_then(|id| id.try_into().ok()))
}

struct Encoder {
    tokenizer: Tokenizer,
    ports: Vec<Port>,
    max_length: usize,
}

impl Encoder {
    /// Also gives whether the text was cut.
    fn to_classify(&self, row: &Row, columns: &[String]) -> Result<(Encoded, bool)> {
        let texts = columns.iter().map(|column| cell(row, column)).collect::<Result<Vec<_>>>()?;
        let batch = self.tokenizer.batch(&[(&texts[0], texts.get(1).map(String::as_str))], &self.ports)?;
        let input = |port: &Port| {
            let (_, input) = batch.inputs.iter().find(|(name, _)| name == port.name()).ok_or_else(|| {
                Error::invalid(format!("no text gives the model's input {:?}", port.name()))
                    .with_help("give arrays as --data")
            })?;
            Ok(input.scalars()?.map(|number| number.as_int() as i64).collect())
        };
        Ok((self.ports.iter().map(input).collect::<Result<_>>()?, batch.truncated[0]))
    }

    /// The same for a language model, which takes ids and a mask. A plain text is given an end, so that it learns to stop.
    fn to_continue(&self, row: &Row, column: &str, end_token: Option<u32>) -> Result<(Encoded, bool)> {
        let mut ids = match row.cells.get(column) {
            Some(messages @ Value::Array(_)) => {
                let messages = messages.to_string().parse()?;
                self.tokenizer.encode_bare(&self.tokenizer.chat(&messages, false)?)?
            }
            _ => {
                let mut ids = self.tokenizer.encode(&cell(row, column)?)?;
                ids.extend(end_token.filter(|end| ids.last() != Some(end)));
                ids
            }
        };
        let is_cut = ids.len() > self.max_length;
        ids.truncate(self.max_length);
        Ok((vec![ids.iter().map(|&id| id.into()).collect(), vec![1; ids.len()]], is_cut))
    }

    fn batch(&self, texts: &[&Encoded]) -> Result<Vec<Tensor>> {
        let input = |(position, port): (usize, &Port)| {
            let filler = self.tokenizer.pad_token().filter(|_| port.name() == "input_ids").unwrap_or(0);
            let padded = self.padded(texts, position, filler.into())?;
            if port.dtype() == DType::I64 { Ok(padded) } else { padded.cast(port.dtype()).eval() }
        };
        self.ports.iter().enumerate().map(input).collect()
    }

    /// One input of the texts. A step is compiled for each length, so there are only two for each doubling.
    fn padded(&self, texts: &[&Encoded], input: usize, filler: i64) -> Result<Tensor> {
        let longest = texts.iter().map(|text| text[input].len()).max().unwrap_or(0);
        let is_fixed = self.ports[input].shape().is_some_and(|shape| shape.last().is_some_and(Option::is_some));
        let rounded = longest.next_multiple_of((longest.next_power_of_two() / 4).max(SHORTEST_BATCH));
        let length = if is_fixed { longest } else { rounded.min(self.max_length).max(longest) };
        let row = |text: &&Encoded| text[input].clone().into_iter().chain(std::iter::repeat(filler)).take(length);
        Tensor::from_vec(texts.iter().flat_map(row).collect(), &[texts.len(), length])
    }
}
