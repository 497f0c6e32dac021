//! `--text`.

use serde_json::json;

use crate::onnx::{F32, Graph, I32, I64, dense, echo};
use crate::support::{Folder, assert_close};

/// Puts `[CLS]` first, and stores lengths that must not be used.
pub fn tokenizer() -> String {
    let (cls, text) =
        (json!({"SpecialToken": {"id": "[CLS]", "type_id": 0}}), json!({"Sequence": {"id": "A", "type_id": 0}}));
    let tokenizer = json!({
        "version": "1.0",
        "truncation": {"max_length": 6, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 6}, "direction": "Right", "pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [cls, text],
            "pair": [text],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [0], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "unk_token": "[PAD]", "vocab": {"[CLS]": 0, "east": 1, "north": 2, "[PAD]": 3}},
    });
    format!("\u{feff}{tokenizer:#}").replace('\n', "\r\n")
}

fn folder(model: Vec<u8>) -> Folder {
    let folder = Folder::with_model(model);
    folder.write("tokenizer.json", tokenizer());
    folder
}

#[test]
fn texts_are_padded_to_the_longest_and_fill_the_declared_inputs() {
    let shape = "batch tokens";
    let inputs = [
        ("attention_mask", I32, shape),
        ("input_ids", I64, shape),
        ("token_type_ids", I64, shape),
        ("position_ids", I64, shape),
    ];
    let folder = folder(echo(&inputs));
    folder.weft("run . --text north~east --text east --output out.npz").exits(0);
    assert_eq!(folder.saved::<i64>("out_input_ids"), (vec![2, 3], vec![0, 2, 1, 0, 1, 3]));
    assert_eq!(folder.saved::<i32>("out_attention_mask").1, [1, 1, 1, 1, 1, 0]);
    assert_eq!(folder.saved::<i64>("out_token_type_ids").1, [0; 6]);
    assert_eq!(folder.saved::<i64>("out_position_ids").1, [0, 1, 2, 0, 1, 0]);
}

#[test]
fn a_fixed_length_pads_and_truncates() {
    let folder = folder(echo(&[("input_ids", I64, "batch 3")]));
    let outcome = folder.weft("run . --text east --text north~north~east --output out.npz").exits(0);
    assert!(!outcome.logs(&["text 2", "truncated to 3 tokens"]).stderr.contains("text 1"));
    assert_eq!(folder.saved::<i64>("out_input_ids").1, [0, 1, 3, 0, 2, 2]);
}

#[test]
fn the_model_limit_comes_before_the_stored_one() {
    let folder = folder(echo(&[("input_ids", I64, "batch tokens")]));
    let line = format!("run . --json --text {}", "east~".repeat(20));
    assert_eq!(folder.weft(&line).exits(0).json()["input_shapes"]["input_ids"], json!([1, 6]));
    folder.write("config.json", r#"{"max_position_embeddings": 10}"#);
    folder.write("tokenizer_config.json", r#"{"model_max_length": 1000000000000000019884624838656}"#);
    assert_eq!(folder.weft(&line).logs(&["truncated to 10"]).json()["input_shapes"]["input_ids"], json!([1, 10]));
}

#[test]
fn an_encoder_gives_the_similarity_of_its_texts() {
    // The padding token has a large embedding, which would show if it were pooled.
    let encoder = Graph::default()
        .input("input_ids", I64, "batch tokens")
        .weight("table", &[4, 2], &[0.0, 0.0, 3.0, 0.0, 0.0, 4.0, -50.0, 50.0])
        .node("Gather", &["table", "input_ids"], "hidden")
        .output("hidden", F32, "batch tokens 2");
    let folder = Folder::with_model(encoder.model());
    folder.write("other.json", tokenizer());
    let line = "run . --tokenizer other.json --text east --text north --text east~north";
    folder.weft(line).exits(0).prints(&["0.000  \"east\"   \"north\"", "0.800  \"north\"  \"east north\""]);
    let report = folder.weft(&format!("{line} --json")).json();
    let cosine: Vec<Vec<f64>> = serde_json::from_value(report["similarity"]["cosine"].clone()).unwrap();
    assert_close(&cosine.concat(), &[1.0, 0.0, 0.6, 0.0, 1.0, 0.8, 0.6, 0.8, 1.0]);
}

#[test]
fn text_needs_a_tokenizer_and_a_model_that_takes_it() {
    folder(dense()).weft("run . --text east").refuses(&["takes no text"]);
    let folder = Folder::with_model(echo(&[("input_ids", I64, "batch tokens")]));
    folder.weft("run . --text east").refuses(&["tokenizer.json", "--tokenizer"]);
    folder.write("tokenizer.json", &tokenizer()[..200]);
    folder.weft("run . --text east").refuses(&["tokenizer.json"]);
}

#[test]
fn a_tokenizer_that_does_not_hold_together_is_refused_and_pythons_json_is_read() {
    let folder = folder(echo(&[("input_ids", I64, "batch tokens")]));
    folder.write("config.json", r#"{"limit": Infinity, "max_position_embeddings": 3.0}"#);
    folder.weft("run . --text east~east~east").exits(0).logs(&["truncated to 3"]);
    let no_charsmap = r#"{"normalizer": {"type": "Precompiled", "precompiled_charsmap": null},"#;
    for text in [
        r#"{"decoder": {"type": "WordPi"#.into(),
        tokenizer().replacen('{', no_charsmap, 1),
        tokenizer().replacen(r#""id": "[CLS]""#, r#""id": "[SEP]""#, 1),
    ] {
        folder.write("tokenizer.json", text);
        assert!(!folder.weft("run . --text east").refuses(&["tokenizer.json"]).stderr.contains("panicked"));
    }
}
