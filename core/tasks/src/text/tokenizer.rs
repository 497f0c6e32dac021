//! A model's tokenizer, as transformers sets it up from the side files.

use tensorweft_graph::{Bytes, Error, Result};
use tokenizers::{
    AddedToken, Decoder, Encoding, ModelWrapper, NormalizerWrapper, PaddingDirection, PostProcessor,
    PostProcessorWrapper, PreTokenizerWrapper, TruncationDirection, TruncationParams, TruncationStrategy,
};

use super::contained::contained;
use super::vocabulary;
use crate::generation::LogitsHook;
use crate::settings::Settings;
use crate::{Files, Value, json};

/// The longest length that is taken for a limit. Tokenizers that have none store 1e30.
const MAX_TOKENS: usize = 1 << 24;

/// The special tokens, with what the classes that leave them out of their files call them.
const ROLES: [(&str, &[&str]); 7] = [
    ("bos_token", &["<s>"]),
    ("eos_token", &["</s>", "<|endoftext|>"]),
    ("unk_token", &["[UNK]", "<unk>"]),
    ("sep_token", &["[SEP]"]),
    ("pad_token", &["[PAD]", "<pad>"]),
    ("cls_token", &["[CLS]"]),
    ("mask_token", &["[MASK]", "<mask>"]),
];

/// The model types whose positions start after the padding token's id.
const OFFSET_POSITIONS: [&str; 12] = [
    "camembert",
    "data2vec-text",
    "esm",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
];

pub struct Tokenizer {
    /// Without its post-processor, truncation and padding, so that no call has to change it.
    inner: tokenizers::Tokenizer,
    post_processor: Option<PostProcessorWrapper>,
    file: String,
    /// By role, such as `pad_token`.
    special_tokens: Vec<(String, String)>,
    pub pad_id: Option<u32>,
    pub pads_left: bool,
    truncation_side: TruncationDirection,
    /// Where a text is truncated.
    pub max_length: Option<usize>,
    /// How many tokens the model has positions for.
    pub positions: Option<usize>,
    pub first_position: usize,
    pub cleans_up: bool,
    #[cfg(feature = "schemas")]
    grammars: super::schema::Grammars,
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub first: &'a str,
    pub second: Option<&'a str>,
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(first: &'a str) -> Self {
        Self { first, second: None }
    }
}

/// What becomes of a text's tokens.
#[derive(Clone, Copy)]
pub struct Fit {
    pub special_tokens: bool,
    pub max_length: Option<usize>,
    /// Which of a pair is truncated.
    pub strategy: TruncationStrategy,
    /// Keeps what is truncated, in windows that share this many tokens.
    pub stride: Option<usize>,
    /// Gives each token's place in the text, in characters.
    pub offsets: bool,
}

impl Fit {
    pub const WHOLE: Self = Self {
        special_tokens: true,
        max_length: None,
        strategy: TruncationStrategy::LongestFirst,
        stride: None,
        offsets: false,
    };
    pub const BARE: Self = Self { special_tokens: false, ..Self::WHOLE };
}

pub struct Encoded {
    pub encoding: Encoding,
    pub truncated: bool,
}

impl Encoded {
    pub fn ids(&self) -> &[u32] {
        self.encoding.get_ids()
    }
}

/// A token as the side files name one.
pub fn named_token(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry["content"].as_str())
}

impl Tokenizer {
    /// `given` is the name and the content of a `tokenizer.json` to use in place of the model's.
    pub async fn open(files: &dyn Files, given: Option<(String, Bytes)>) -> Result<Self> {
        let config = files.settings("config.json").await?;
        let mut settings = files.settings("tokenizer_config.json").await?;
        let map = files.settings("special_tokens_map.json").await?;
        // The map is the older place, and comes first only in files of its time.
        settings = match settings.raw("added_tokens_decoder") {
            Some(_) => settings.over(map.value()),
            None => Settings::of_file("tokenizer_config.json", map.over(settings.value()).value().clone()),
        };
        let stored = match given {
            None => {
                files.read("tokenizer.json").await?.map(|bytes| (format!("tokenizer.json of {}", files.name()), bytes))
            }
            given => given,
        };
        let (file, bytes, older_tokens) = match stored {
            Some((file, bytes)) => (file, bytes, Value::Null),
            None => {
                let (description, file) = vocabulary::describe(files, &settings, &config).await?;
                let added = files.settings("added_tokens.json").await?;
                (format!("{file} of {}", files.name()), Bytes::new(description.into_bytes()), added.value().clone())
            }
        };
        let inner = contained(&file, || tokenizers::Tokenizer::from_bytes(json::without_bom(&bytes)))?;
        Self::set_up(inner, file, &settings, &config, &older_tokens)
    }

    fn set_up(
        mut inner: tokenizers::Tokenizer,
        file: String,
        settings: &Settings,
        config: &Settings,
        older_tokens: &Value,
    ) -> Result<Self> {
        follow_switches(&mut inner, settings)?;
        let special_tokens = special_tokens(&inner, settings);
        let added = added_tokens(settings, older_tokens, &special_tokens);
        let (padding, truncation) = (inner.get_padding().cloned(), inner.get_truncation().cloned());
        let post_processor = inner.get_post_processor().cloned();
        contained(&file, || {
            let known: Vec<String> =
                inner.get_added_tokens_decoder().into_values().map(|token| token.content).collect();
            let new: Vec<AddedToken> = added.into_iter().filter(|token| !known.contains(&token.content)).collect();
            if !new.is_empty() {
                inner.add_tokens(&new);
            }
            inner.with_post_processor(None::<PostProcessorWrapper>).with_padding(None).with_truncation(None).map(drop)
        })?;

        let text_config = config.over(&config.value()["text_config"]);
        let named_pad = special_tokens.iter().find(|(role, _)| role == "pad_token");
        let pad_id = named_pad.and_then(|(_, token)| inner.token_to_id(token));
        // Some write -1 for none.
        let config_pad_id = text_config.get::<u32>("pad_token_id").unwrap_or(None);
        let offset = OFFSET_POSITIONS.contains(&config.value()["model_type"].as_str().unwrap_or_default());
        let first_position = if offset { config_pad_id.unwrap_or(1) as usize + 1 } else { 0 };
        let limit = |settings: &Settings, key| {
            Ok::<_, Error>(
                settings.get::<f64>(key)?.filter(|n| (1.0..=MAX_TOKENS as f64).contains(n)).map(|n| n as usize),
            )
        };
        let positions = limit(&text_config, "max_position_embeddings")?.or(limit(&text_config, "n_positions")?);
        let positions = positions.map(|count| count.saturating_sub(first_position));
        let stated = [limit(settings, "model_max_length")?, positions].into_iter().flatten().min();
        let sides = [("left", true), ("right", false)];
        let truncates_left = settings.choice("truncation_side", &sides)?;
        let stored_left = padding.as_ref().is_some_and(|stored| matches!(stored.direction, PaddingDirection::Left));
        Ok(Self {
            pad_id: pad_id.or(padding.map(|stored| stored.pad_id)).or(config_pad_id),
            pads_left: settings.choice("padding_side", &sides)?.unwrap_or(stored_left),
            truncation_side: match truncates_left {
                Some(true) => TruncationDirection::Left,
                Some(false) => TruncationDirection::Right,
                None => truncation.as_ref().map(|stored| stored.direction).unwrap_or_default(),
            },
            // The length in tokenizer.json is whatever its author last trained with.
            max_length: stated.or(truncation.map(|stored| stored.max_length.min(MAX_TOKENS))),
            // Relative positions have no end.
            positions: positions.filter(|_| config.value()["relative_attention_num_buckets"] == Value::Null || offset),
            first_position,
            cleans_up: settings.flag("clean_up_tokenization_spaces")?,
            #[cfg(feature = "schemas")]
            grammars: Default::default(),
            inner,
            post_processor,
            file,
            special_tokens,
        })
    }

    pub fn encode(&self, text: Text<'_>, fit: Fit) -> Result<Encoded> {
        let encode = |text: &str| {
            contained(&self.file, || match fit.offsets {
                true => self.inner.encode_char_offsets(text, false),
                false => self.inner.encode_fast(text, false),
            })
        };
        let (mut first, mut second) = (encode(text.first)?, text.second.map(encode).transpose()?);
        let processor = self.post_processor.as_ref();
        let added = processor.filter(|_| fit.special_tokens).map_or(0, |some| some.added_tokens(second.is_some()));
        let length = first.len() + second.as_ref().map_or(0, Encoding::len) + added;
        let limit = fit.max_length.filter(|&limit| length > limit);
        if let Some(limit) = limit {
            let stride = fit.stride.unwrap_or(0);
            let unfit = |why: &dyn std::fmt::Display| {
                Error::invalid(format!("a text of {length} tokens cannot be fitted to a length of {limit}: {why}"))
                    .with_help("allow more tokens, or shorten the text")
            };
            if limit <= added.saturating_add(stride) {
                return Err(unfit(&"the special tokens and the stride leave no room"));
            }
            let params = TruncationParams {
                max_length: limit - added,
                strategy: fit.strategy,
                stride,
                direction: self.truncation_side,
            };
            (first, second) = tokenizers::truncate_encodings(first, second, &params).map_err(|cause| unfit(&cause))?;
            if fit.stride.is_none() {
                std::iter::once(&mut first).chain(&mut second).for_each(|part| part.set_overflowing(Vec::new()));
            }
        }
        let encoding = contained(&self.file, || match processor {
            Some(processor) => processor.process(first, second, fit.special_tokens),
            None => {
                second.iter_mut().for_each(|second| second.set_type_ids(vec![1; second.len()]));
                Ok(Encoding::merge(std::iter::once(first).chain(second), false))
            }
        })?;
        Ok(Encoded { encoding, truncated: limit.is_some() })
    }

    pub fn ids(&self, text: &str, fit: Fit) -> Result<Vec<u32>> {
        Ok(self.encode(text.into(), fit)?.ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        self.decode_with(ids, skip_special_tokens, None)
    }

    /// `cleans_up` takes the spaces from before punctuation. As in transformers, BPE's are left, since they are real.
    pub fn decode_with(&self, ids: &[u32], skip_special_tokens: bool, cleans_up: Option<bool>) -> Result<String> {
        let text = contained(&self.file, || self.inner.decode(ids, skip_special_tokens))?;
        let is_bpe = matches!(self.inner.get_model(), ModelWrapper::BPE(_));
        Ok(if cleans_up.unwrap_or(self.cleans_up) && !is_bpe { clean_up(text) } else { text })
    }

    /// Decodes ids as they come. A piece is empty until its character is whole.
    pub fn pieces(&self) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.inner.decode_stream(true);
        move |token| contained(&self.file, || stream.step(token)).map(Option::unwrap_or_default)
    }

    /// Holds each row's text after its prompt, which has the length in `starts`, to a JSON schema.
    #[cfg(feature = "schemas")]
    pub fn json_hook(&self, schema: &Value, starts: Vec<usize>, stop_tokens: Vec<u32>) -> Result<LogitsHook> {
        self.grammars.hook(&self.inner, schema, starts, stop_tokens)
    }

    #[cfg(not(feature = "schemas"))]
    pub fn json_hook(&self, _: &Value, _: Vec<usize>, _: Vec<u32>) -> Result<LogitsHook> {
        Err(Error::unsupported("only the native libraries hold a text to a JSON schema")
            .with_help("ban tokens with logits_processor"))
    }

    /// The text of tokens that are given by name.
    pub fn join(&self, tokens: Vec<String>) -> Result<String> {
        match self.inner.get_decoder() {
            Some(decoder) => contained(&self.file, || decoder.decode(tokens)),
            None => Ok(tokens.join(" ")),
        }
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    pub fn token(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    pub fn special_tokens(&self) -> &[(String, String)] {
        &self.special_tokens
    }

    /// The token of a role, such as `mask_token`, and its id.
    pub fn special(&self, role: &str) -> Option<(&str, u32)> {
        let (_, token) = self.special_tokens.iter().find(|(name, _)| name == role)?;
        Some((token, self.id(token)?))
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.inner.id_to_token(id).is_some_and(|token| self.inner.get_added_vocabulary().is_special_token(&token))
    }

    /// Whether a token that goes on with a word has a mark, such as `##`.
    pub fn marks_subwords(&self) -> bool {
        match self.inner.get_model() {
            ModelWrapper::WordPiece(model) => !model.continuing_subword_prefix.is_empty(),
            ModelWrapper::BPE(model) => model.continuing_subword_prefix.as_ref().is_some_and(|mark| !mark.is_empty()),
            _ => false,
        }
    }
}

pub fn clean_up(text: String) -> String {
    let joined = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
    joined.iter().fold(text, |text, spaced| text.replace(spaced, spaced.trim()))
}

/// Where `tokenizer_config.json` and `tokenizer.json` disagree, transformers follows the first.
fn follow_switches(inner: &mut tokenizers::Tokenizer, settings: &Settings) -> Result<()> {
    if let Some(NormalizerWrapper::BertNormalizer(stored)) = inner.get_normalizer() {
        let mut normalizer = *stored;
        normalizer.lowercase = settings.get("do_lower_case")?.unwrap_or(stored.lowercase);
        normalizer.strip_accents = settings.get("strip_accents")?.or(stored.strip_accents);
        normalizer.handle_chinese_chars =
            settings.get("tokenize_chinese_chars")?.unwrap_or(stored.handle_chinese_chars);
        inner.with_normalizer(Some(normalizer));
    }
    if let (Some(PreTokenizerWrapper::ByteLevel(stored)), Some(space)) =
        (inner.get_pre_tokenizer(), settings.get("add_prefix_space")?)
    {
        let pre_tokenizer = stored.add_prefix_space(space);
        inner.with_pre_tokenizer(Some(pre_tokenizer));
    }
    inner.set_encode_special_tokens(settings.flag("split_special_tokens")?);
    Ok(())
}

fn special_tokens(inner: &tokenizers::Tokenizer, settings: &Settings) -> Vec<(String, String)> {
    let entries = settings.value().as_map().unwrap_or_default();
    let mut roles: Vec<&str> =
        entries.iter().map(|(key, _)| key.as_str()).filter(|key| key.ends_with("_token")).collect();
    roles.extend(ROLES.map(|(role, _)| role));
    roles.sort_unstable();
    roles.dedup();
    // In a vocabulary of pieces of text, `<s>` may be an ordinary token.
    let added = inner.get_added_vocabulary();
    let is_reserved =
        |token: &&str| added.is_special_token(token) || added.is_empty() && inner.token_to_id(token).is_some();
    let token = |role: &str| match settings.value().get(role) {
        Some(entry) => named_token(entry),
        None => ROLES.iter().find(|(name, _)| *name == role)?.1.iter().copied().find(is_reserved),
    };
    roles.into_iter().filter_map(|role| Some((role.to_owned(), token(role)?.to_owned()))).collect()
}

/// Those that the side files add to the vocabulary, in the order of their ids.
fn added_tokens(settings: &Settings, older: &Value, special_tokens: &[(String, String)]) -> Vec<AddedToken> {
    let stored = settings.value();
    let lists =
        ["additional_special_tokens", "extra_special_tokens"].map(|key| stored[key].as_list().unwrap_or_default());
    let listed = lists.into_iter().flatten().filter_map(named_token);
    let special: Vec<&str> = special_tokens.iter().map(|(_, token)| token.as_str()).chain(listed).collect();
    let token = |content: &str, entry: &Value| {
        let is_on = |key: &str| entry[key] == Value::Bool(true);
        let is_special = is_on("special") || special.contains(&content);
        let normalized = if entry["normalized"] == Value::Null { !is_special } else { is_on("normalized") };
        let token = AddedToken::from(content, is_special).normalized(normalized).single_word(is_on("single_word"));
        token.lstrip(is_on("lstrip")).rstrip(is_on("rstrip"))
    };
    let mut numbered: Vec<(u32, AddedToken)> = Vec::new();
    for (id, entry) in stored["added_tokens_decoder"].as_map().unwrap_or_default() {
        numbered.extend(id.parse().ok().zip(named_token(entry).map(|content| token(content, entry))));
    }
    if numbered.is_empty() {
        for (content, id) in older.as_map().unwrap_or_default() {
            numbered.extend(id.as_f64().map(|id| (id as u32, token(content, &Value::Null))));
        }
    }
    numbered.sort_by_key(|(id, _)| *id);
    let mut tokens: Vec<AddedToken> = numbered.into_iter().map(|(_, token)| token).collect();
    for content in &special {
        if !tokens.iter().any(|known| known.content == *content) {
            let role = special_tokens.iter().find(|(_, token)| token == content).map_or("", |(role, _)| role);
            tokens.push(token(content, &stored[role]));
        }
    }
    tokens
}
