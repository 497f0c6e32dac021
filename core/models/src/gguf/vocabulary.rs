//! The tokenizer and the chat template of a GGUF file, as the side files of transformers. Tokens are llama.cpp's.

use std::collections::HashMap;

use serde_json::{Value, json};
use tensorweft_formats::gguf::Metadatum;
use tensorweft_graph::{Error, ErrorKind, Result};

use super::Keys;
use super::keys::{CONVERT_AGAIN, missing};

const MODEL: &str = "tokenizer.ggml.model";
const TOKENS: &str = "tokenizer.ggml.tokens";

/// The types of tokens.
const NORMAL: u8 = 1;
const UNKNOWN: u8 = 2;
const CONTROL: u8 = 3;
const USER_DEFINED: u8 = 4;

/// Each role in transformers, its key, and the id that SentencePiece gives it.
const ROLES: [(&str, &str, Option<usize>); 4] = [
    ("bos_token", "bos", Some(1)),
    ("eos_token", "eos", Some(2)),
    ("unk_token", "unknown", Some(0)),
    ("pad_token", "padding", None),
];
/// Control tokens that end a text, although many files name only one.
const ENDS: [&str; 7] =
    ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"];

const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";

pub(super) fn is_in(keys: &Keys) -> bool {
    keys.0.contains_key(TOKENS)
}

struct Vocabulary<'a> {
    keys: &'a Keys,
    tokens: Vec<String>,
    kinds: Vec<u8>,
    is_sentence_piece: bool,
}

/// `config` with the ids of the tokens that begin and end a text.
pub(super) fn with_token_ids(mut config: Value, keys: &Keys) -> Result<Value> {
    if !is_in(keys) {
        return Ok(config);
    }
    let vocabulary = Vocabulary::read(keys)?;
    let is_end = |&id: &usize| vocabulary.kinds[id] == CONTROL && ENDS.contains(&&vocabulary.tokens[id][..]);
    let mut ends: Vec<usize> = (0..vocabulary.tokens.len()).filter(is_end).collect();
    for key in ["eos", "eot", "eom"] {
        ends.extend(vocabulary.id(key)?);
    }
    config["bos_token_id"] = vocabulary.id("bos")?.into();
    config["eos_token_id"] = ends.into();
    Ok(config)
}

pub(super) fn side_file(keys: &Keys, name: &str) -> Result<Option<String>> {
    let template = |key: &str| Ok(keys.text(key)?.map(String::from));
    match name {
        "tokenizer.json" => Ok(Some(Vocabulary::read(keys)?.tokenizer()?.to_string())),
        "tokenizer_config.json" => Ok(Some(Vocabulary::read(keys)?.roles()?.to_string())),
        "chat_template.jinja" => template("tokenizer.chat_template"),
        "additional_chat_templates/tool_use.jinja" => template("tokenizer.chat_template.tool_use"),
        _ => Ok(None),
    }
}

fn unsupported(what: &str, name: &str) -> Error {
    Error::unsupported(format!("its {what}, {name:?}, is not implemented"))
        .with_help("give the model's tokenizer.json, as with weft's --tokenizer FILE")
}

impl<'a> Vocabulary<'a> {
    fn read(keys: &'a Keys) -> Result<Self> {
        let tokens = keys.read(TOKENS, "a list of texts", Metadatum::as_texts)?.ok_or_else(|| missing(TOKENS))?;
        let kinds = for_each_token(keys, "tokenizer.ggml.token_type", tokens.len())?;
        let kinds = kinds.map_or(vec![NORMAL; tokens.len()], |kinds| kinds.iter().map(|&kind| kind as u8).collect());
        Ok(Self { keys, tokens, kinds, is_sentence_piece: keys.text(MODEL)? == Some("llama") })
    }

    /// Of the token that has this role. Some files write an id past the last for none.
    fn id(&self, role: &str) -> Result<Option<usize>> {
        let stated = self.keys.read(&format!("tokenizer.ggml.{role}_token_id"), "a number", Metadatum::as_number)?;
        let usual = ROLES.iter().find(|(_, key, _)| *key == role && self.is_sentence_piece).and_then(|role| role.2);
        let id = stated.map_or(usual, |id| (id >= 0.0).then_some(id as usize));
        Ok(id.filter(|&id| id < self.tokens.len()))
    }

    fn roles(&self) -> Result<Value> {
        let role = |&(role, key, _): &(&'static str, &str, _)| Ok((role, self.id(key)?.map(|id| &self.tokens[id][..])));
        ROLES.iter().map(role).collect()
    }

    fn tokenizer(&self) -> Result<Value> {
        let (mut description, usually_adds_bos) = match self.keys.text(MODEL)?.ok_or_else(|| missing(MODEL))? {
            "gpt2" => self.byte_level()?,
            "llama" => (self.sentence_piece()?, true),
            other => return Err(unsupported("tokenizer", other)),
        };
        let numbered = || self.tokens.iter().enumerate();
        description["model"]["type"] = "BPE".into();
        description["model"]["vocab"] = numbered().map(|(id, token)| (&token[..], id)).collect();
        let added = |(id, token): (usize, &String)| {
            json!({
                "id": id, "content": token, "special": self.kinds[id] != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        };
        let is_added = |&(id, _): &(usize, &String)| matches!(self.kinds[id], UNKNOWN | CONTROL | USER_DEFINED);
        description["added_tokens"] = numbered().filter(is_added).map(added).collect();
        description["post_processor"] = self.post_processor(usually_adds_bos)?;
        Ok(description)
    }

    /// It puts the tokens that begin and end a text around it, as far as the file asks for that.
    fn post_processor(&self, usually_adds_bos: bool) -> Result<Value> {
        let mut special_tokens = json!({});
        let mut around = |role: &str, is_usual: bool| {
            let is_added = self.keys.flag(&format!("tokenizer.ggml.add_{role}_token"))?.unwrap_or(is_usual);
            Ok::<_, Error>(self.id(role)?.filter(|_| is_added).map(|id| {
                special_tokens[role] = json!({"id": role, "ids": [id], "tokens": [self.tokens[id]]});
                json!({"SpecialToken": {"id": role, "type_id": 0}})
            }))
        };
        let (before, after) = (around("bos", usually_adds_bos)?, around("eos", false)?);
        let text = |id: &str| [before.clone(), Some(json!({"Sequence": {"id": id, "type_id": 0}})), after.clone()];
        let single: Value = text("A").into_iter().flatten().collect();
        let pair: Value = [text("A"), text("B")].into_iter().flatten().flatten().collect();
        Ok(json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special_tokens}))
    }

    /// Also whether a text begins with a token, if the file does not say.
    fn byte_level(&self) -> Result<(Value, bool)> {
        const MERGES: &str = "tokenizer.ggml.merges";
        let merges = self.keys.read(MERGES, "a list of texts", Metadatum::as_texts)?.ok_or_else(|| missing(MERGES))?;
        let (patterns, is_from_tiktoken) = word_patterns(self.keys.text("tokenizer.ggml.pre")?.unwrap_or("default"))?;
        let split =
            |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let steps: Value = patterns.into_iter().map(split).chain([bytes.clone()]).collect();
        let description = json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "decoder": bytes,
            "model": {"merges": merges, "ignore_merges": is_from_tiktoken},
        });
        Ok((description, is_from_tiktoken))
    }

    /// SentencePiece joins the neighbours whose join has the best score, which is BPE with merges in that order.
    fn sentence_piece(&self) -> Result<Value> {
        let scores = for_each_token(self.keys, "tokenizer.ggml.scores", self.tokens.len())?;
        let scores = scores.unwrap_or(vec![0.0; self.tokens.len()]);
        let mut pieces: Vec<usize> = (0..self.tokens.len()).filter(|&id| self.kinds[id] == NORMAL).collect();
        pieces.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let ids: HashMap<&str, usize> = self.tokens.iter().map(String::as_str).zip(0..).collect();
        let mut merges = Vec::new();
        // No piece is near this long, and the search is quadratic.
        for piece in pieces.into_iter().map(|id| &self.tokens[id]).filter(|piece| piece.len() <= 256) {
            let halves = piece.char_indices().skip(1).map(|(at, _)| piece.split_at(at));
            merges.extend(halves.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)));
        }
        let replace = |old: &str, new: &str| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
        let mut normalizers = vec![replace(" ", "▁")];
        let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if self.keys.flag("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
            normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        Ok(json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": {"merges": merges, "byte_fallback": true, "unk_token": self.id("unknown")?.map(|id| &self.tokens[id])},
        }))
    }
}

fn for_each_token(keys: &Keys, key: &str, tokens: usize) -> Result<Option<Vec<f64>>> {
    match keys.read(key, "a list of numbers", Metadatum::as_numbers)? {
        Some(numbers) if numbers.len() != tokens => {
            let message = format!("its {key} has {} numbers, for {tokens} tokens", numbers.len());
            Err(Error::new(ErrorKind::InvalidFile, message).with_help(CONVERT_AGAIN))
        }
        numbers => Ok(numbers),
    }
}

/// What cuts a text into words, in turn, and whether a word that is a token is taken whole, as tiktoken does.
fn word_patterns(name: &str) -> Result<(Vec<String>, bool)> {
    let words = |digits: &str| {
        format!(r"{CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}")
    };
    let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.into()).collect();
    Ok(match name {
        "default" => (owned(&[r"[\p{P}\$\+<=>\^~\|]+", GPT2_WORDS, r"\p{N}+", "[0-9][0-9][0-9]"]), false),
        "gpt-2" | "olmo" => (owned(&[GPT2_WORDS]), false),
        "smollm" | "starcoder" | "refact" => (owned(&[r"\p{N}", GPT2_WORDS]), false),
        "qwen2" | "deepseek-r1-qwen" => (vec![words("")], false),
        "smaug-bpe" | "dbrx" => (vec![words("{1,3}")], false),
        "llama-bpe" | "llama3" | "llama-v3" => (vec![words("{1,3}")], true),
        "tekken" => {
            let (lead, upper, lower) =
                (r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
            let others = r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*";
            (vec![format!("{lead}{upper}*{lower}+|{lead}{upper}+{lower}*|{others}|{SPACES}")], true)
        }
        _ => return Err(unsupported("pre-tokenizer", name)),
    })
}
