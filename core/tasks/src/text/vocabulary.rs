//! Tokenizers of repositories that have no `tokenizer.json`: BERT's `vocab.txt`, and GPT-2's `vocab.json` and
//! `merges.txt`.

use serde_json::{Value as Json, json};
use tensorweft_graph::{Error, Result};

use super::named_token;
use crate::Files;
use crate::settings::Settings;

#[derive(Clone, Copy)]
enum Kind {
    WordPiece,
    ByteLevel,
    Roberta,
}

/// By the name of the tokenizer's class or of the model's type. Others with the same files split their texts otherwise.
const KINDS: [(Kind, &[&str]); 3] = [
    (
        Kind::WordPiece,
        &["bert", "convbert", "distilbert", "electra", "ernie", "layoutlm", "mobilebert", "mpnet", "squeezebert"],
    ),
    (Kind::ByteLevel, &["gpt2", "gpt_neo", "gptj", "whisper"]),
    (Kind::Roberta, &["bart", "led", "longformer", "roberta"]),
];

/// The `tokenizer.json` that those files amount to, and the name of the main one.
pub async fn describe(files: &dyn Files, settings: &Settings, config: &Settings) -> Result<(String, &'static str)> {
    let class = settings.get::<String>("tokenizer_class")?.or(config.get("tokenizer_class")?);
    let name = class.clone().or(config.get("model_type")?).unwrap_or("bert".into()).to_lowercase();
    let name = name.trim_end_matches("fast").trim_end_matches("tokenizer");
    let missing = || {
        let cause = match &class {
            Some(class) => format!("{} has no tokenizer.json, which its {class} needs", files.name()),
            None => format!("{} has no tokenizer.json", files.name()),
        };
        Error::invalid(cause).with_help("put one beside the model, or name one with weft's --tokenizer FILE; transformers' tokenizer.save_pretrained writes it")
    };
    let token = |role: &str, usual: &str| named_token(&settings.value()[role]).unwrap_or(usual).to_owned();
    match KINDS.iter().find(|(_, names)| names.contains(&name)).ok_or_else(missing)?.0 {
        Kind::WordPiece => {
            let lines = files.text("vocab.txt").await?.ok_or_else(missing)?;
            let vocab: Json = lines.lines().zip(0..).map(|(token, id)| (token, json!(id))).collect();
            let [cls, sep] = if name == "mpnet" { ["<s>", "</s>"] } else { ["[CLS]", "[SEP]"] };
            let [cls, sep] = [token("cls_token", cls), token("sep_token", sep)].map(|name| json!([name, vocab[&name]]));
            let post_processor = match name {
                "mpnet" => roberta_processing(cls, sep, false),
                _ => json!({"type": "BertProcessing", "cls": cls, "sep": sep}),
            };
            let description = json!({
                "normalizer": {
                    "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
                },
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "post_processor": post_processor,
                "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
                "model": {
                    "type": "WordPiece", "vocab": vocab, "unk_token": token("unk_token", "[UNK]"),
                    "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
                },
            });
            Ok((description.to_string(), "vocab.txt"))
        }
        kind => {
            let merges = files.text("merges.txt").await?.ok_or_else(missing)?;
            let merges: Vec<&str> =
                merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
            let vocab = serde_json::to_value(files.settings("vocab.json").await?.value()).unwrap_or_default();
            let [cls, sep] =
                [token("cls_token", "<s>"), token("sep_token", "</s>")].map(|name| json!([name, vocab[&name]]));
            let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
            let post_processor = match kind {
                Kind::Roberta => roberta_processing(cls, sep, settings.flag("add_prefix_space")?),
                _ => byte_level.clone(),
            };
            let description = json!({
                "pre_tokenizer": byte_level,
                "post_processor": post_processor,
                "decoder": byte_level,
                "model": {"type": "BPE", "vocab": vocab, "merges": merges},
            });
            Ok((description.to_string(), "vocab.json"))
        }
    }
}

fn roberta_processing(cls: Json, sep: Json, add_prefix_space: bool) -> Json {
    json!({"type": "RobertaProcessing", "cls": cls, "sep": sep, "trim_offsets": true, "add_prefix_space": add_prefix_space})
}
