//! `token-classification`.

use tensorweft_graph::Result;
use tokenizers::Encoding;

use super::text_model::{Row, TextModel, batch_size, encode_all};
use super::{Inputs, config};
use crate::scores::{Labels, argmax, softmax};
use crate::settings::Settings;
use crate::text::{Fit, Text};
use crate::{Head, Host, Value};

/// How tokens are joined. The last three give each word one label first.
#[derive(Clone, Copy, PartialEq)]
enum Aggregation {
    None,
    Simple,
    First,
    Average,
    Max,
}

struct Token {
    index: usize,
    piece: String,
    scores: Vec<f32>,
    start: usize,
    end: usize,
    continues_word: bool,
}

/// A token, a word or a group of those. Its place is in characters.
struct Entity {
    index: usize,
    label: String,
    score: f32,
    word: String,
    start: usize,
    end: usize,
}

pub struct Tagger {
    model: TextModel,
    labels: Labels,
}

impl Tagger {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let labels = Labels::read(&config(host).await?)?;
        Ok(Self { model: TextModel::open(host, Head::TokenClassification).await?, labels })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        use Aggregation::*;
        let strategies = [("none", None), ("simple", Simple), ("first", First), ("average", Average), ("max", Max)];
        let aggregation = options.choice("aggregation_strategy", &strategies)?.unwrap_or(None);
        let ignored = options.get::<Vec<String>>("ignore_labels")?.unwrap_or(vec!["O".into()]);
        let stride = options.get("stride")?;
        let batch_size = batch_size(options)?;
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let texts = inputs.texts()?;
        let fit = Fit { max_length: self.model.tokenizer.max_length, stride, offsets: true, ..Fit::WHOLE };
        let (mut windows, mut owners) = (Vec::new(), Vec::new());
        let whole: Vec<Text> = texts.iter().map(|&text| text.into()).collect();
        for (text, mut encoding) in encode_all(&self.model.tokenizer, &whole, fit)?.into_iter().enumerate() {
            let rest = encoding.take_overflowing();
            windows.extend(std::iter::once(encoding).chain(rest));
            owners.resize(windows.len(), text);
        }
        let characters: Vec<Vec<char>> = texts.iter().map(|text| text.chars().collect()).collect();
        let found = self.model.run(&windows, self.model.network.output(&["logits"])?, 3, batch_size, |window, row| {
            self.entities(&self.tokens(&windows[window], &characters[owners[window]], &row), aggregation)
        });
        let mut by_text: Vec<Vec<Vec<Entity>>> = texts.iter().map(|_| Vec::new()).collect();
        for (mut entities, &text) in found.await?.into_iter().zip(&owners) {
            entities.retain(|entity| !ignored.contains(&entity.label));
            by_text[text].push(entities);
        }
        let result = |windows| without_overlaps(windows).into_iter().map(|entity| entity.value(aggregation)).collect();
        Ok(inputs.results(by_text.into_iter().map(result).collect()))
    }

    fn tokens(&self, encoding: &Encoding, text: &[char], logits: &Row<'_>) -> Vec<Token> {
        let tokenizer = &self.model.tokenizer;
        let unknown = tokenizer.special("unk_token").map(|(_, id)| id);
        let part = |start: usize, end: usize| text.get(start..end.min(text.len())).unwrap_or_default();
        let token = |index: usize| {
            let (id, (start, end)) = (encoding.get_ids()[index], encoding.get_offsets()[index]);
            let mut piece = tokenizer.token(id).unwrap_or_default();
            let mut continues_word = match tokenizer.marks_subwords() {
                true => piece.chars().count() != part(start, end).len(),
                false => start > 0 && !part(start - 1, start + 1).contains(&' '),
            };
            if Some(id) == unknown {
                piece = part(start, end).iter().collect();
                continues_word = false;
            }
            let scores = softmax(&logits.values[index * logits.width..][..logits.width]);
            Token { index, piece, scores, start, end, continues_word }
        };
        (0..encoding.len()).filter(|&index| encoding.get_special_tokens_mask()[index] == 0).map(token).collect()
    }

    fn entities(&self, tokens: &[Token], aggregation: Aggregation) -> Result<Vec<Entity>> {
        let by_word = !matches!(aggregation, Aggregation::None | Aggregation::Simple);
        let entity = |tokens: &[Token]| {
            let best = |token: &Token| token.scores[argmax(&token.scores)];
            let mean = |class| tokens.iter().map(|token| token.scores[class]).sum::<f32>() / tokens.len() as f32;
            let scores = match aggregation {
                Aggregation::Average => (0..tokens[0].scores.len()).map(|class: usize| mean(class)).collect(),
                Aggregation::Max => tokens[argmax(&tokens.iter().map(best).collect::<Vec<_>>())].scores.clone(),
                _ => tokens[0].scores.clone(),
            };
            let pieces = tokens.iter().map(|token| token.piece.clone());
            Ok(Entity {
                index: tokens[0].index,
                label: self.labels.name(argmax(&scores)),
                score: scores[argmax(&scores)],
                word: if by_word { self.model.tokenizer.join(pieces.collect())? } else { pieces.collect() },
                start: tokens[0].start,
                end: tokens[tokens.len() - 1].end,
            })
        };
        let entities: Vec<Entity> =
            tokens.chunk_by(|_, next| by_word && next.continues_word).map(entity).collect::<Result<_>>()?;
        if aggregation == Aggregation::None {
            return Ok(entities);
        }
        let group = |members: &[Entity]| {
            let first = &members[0];
            Ok(Entity {
                label: first.label.split_once('-').map_or(&first.label[..], |(_, tag)| tag).to_owned(),
                score: members.iter().map(|member| member.score).sum::<f32>() / members.len() as f32,
                word: self.model.tokenizer.join(members.iter().map(|member| member.word.clone()).collect())?,
                end: members[members.len() - 1].end,
                ..*first
            })
        };
        entities.chunk_by(|last, next| last.tag() == next.tag() && !next.label.starts_with("B-")).map(group).collect()
    }
}

impl Entity {
    fn tag(&self) -> &str {
        self.label.strip_prefix("B-").or(self.label.strip_prefix("I-")).unwrap_or(&self.label)
    }

    fn value(self, aggregation: Aggregation) -> Value {
        let is_token = aggregation == Aggregation::None;
        let mut entries = vec![(if is_token { "entity" } else { "entity_group" }, self.label.into())];
        entries.push(("score", self.score.into()));
        entries.extend(is_token.then(|| ("index", self.index.into())));
        entries.extend([("word", self.word.into()), ("start", self.start.into()), ("end", self.end.into())]);
        Value::map(entries)
    }
}

/// Where two windows of a text found the same place, the longer entity is kept, or else the likelier.
fn without_overlaps(windows: Vec<Vec<Entity>>) -> Vec<Entity> {
    let is_whole = windows.len() == 1;
    let mut entities: Vec<Entity> = windows.into_iter().flatten().collect();
    if is_whole {
        return entities;
    }
    entities.sort_by_key(|entity| entity.start);
    let merit = |entity: &Entity| (entity.end - entity.start, entity.score);
    let mut kept: Vec<Entity> = Vec::new();
    for entity in entities {
        match kept.last_mut().filter(|last| entity.start < last.end) {
            Some(last) if merit(&entity) > merit(last) => *last = entity,
            Some(_) => {}
            None => kept.push(entity),
        }
    }
    kept
}
