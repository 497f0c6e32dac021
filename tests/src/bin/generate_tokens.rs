//! Runs the token loop for the Python tests: `generate_tokens MODEL DEVICE [ENCODER] < requests.json > results.json`.
//!
//! A request has `prompts`, `options` under transformers' names, and for an encoder the file of its `inputs`. With
//! `turns`, its prompts follow each other in one text.

use std::io;

use serde_json::{Value, json};
use tensorweft::{Device, EarlyStopping, GenerateOptions, Model, Result, TokenGenerator, load_tensors};

fn ids(list: &Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).expect("a list of ids")
}

fn options(given: &Value) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    for (name, value) in given.as_object().expect("an object") {
        let number = value.as_f64().unwrap_or(f64::NAN);
        options = match &name[..] {
            "max_new_tokens" => options.max_tokens(number as usize),
            "min_new_tokens" => options.min_tokens(number as usize),
            "eos_token_id" => options.stop_tokens(ids(value)),
            "temperature" => options.temperature(number),
            "seed" => options.seed(number as u64),
            "repetition_penalty" => options.repetition_penalty(number),
            "no_repeat_ngram_size" => options.no_repeat_ngram_size(number as usize),
            "suppress_tokens" => options.suppress_tokens(ids(value)),
            "begin_suppress_tokens" => options.begin_suppress_tokens(ids(value)),
            "bad_words_ids" => options.bad_words(value.as_array().expect("lists").iter().map(ids)),
            "forced_bos_token_id" => options.forced_tokens([(0, number as u32)]),
            "num_beams" => options.beams(number as usize),
            "length_penalty" => options.length_penalty(number),
            "early_stopping" => options.early_stopping(match value.as_bool() {
                Some(true) => EarlyStopping::Eager,
                Some(false) => EarlyStopping::Heuristic,
                None => EarlyStopping::Never,
            }),
            "hook_bans_last_plus_prompt" => options
                .logits_hook(|prompt, text, logits| logits[text[text.len() - 1] as usize + prompt] = f32::NEG_INFINITY),
            _ => panic!("there is no option {name}"),
        };
    }
    options
}

fn answer(generator: &TokenGenerator, request: &Value) -> Result<Value> {
    let generator = match request["inputs"].as_str() {
        Some(path) => generator.encode(load_tensors(path)?)?,
        None => generator.clone(),
    };
    let prompts: Vec<Vec<u32>> = request["prompts"].as_array().expect("prompts").iter().map(ids).collect();
    let options = options(&request["options"]);
    if request["turns"] != true {
        let texts = generator.generate_batch(&prompts, &options)?.into_iter();
        return Ok(texts
            .map(|text| json!({"tokens": text.tokens, "stop": text.stop_token, "score": text.score}))
            .collect());
    }
    let mut tokens = generator.generate(&prompts[0], &options)?;
    let turn = |prompt: &Vec<u32>| {
        tokens.resume(prompt, &options)?;
        Ok(json!({"cached": tokens.cached_tokens(), "tokens": tokens.by_ref().collect::<Result<Vec<_>>>()?}))
    };
    prompts.iter().map(turn).collect()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let model = Model::load(&arguments[1])?;
    let device = Device::open(&arguments[2])?;
    let generator = match arguments.get(3) {
        Some(encoder) => model.token_generator_with(&Model::load(encoder)?, &device)?,
        None => model.token_generator(&device)?,
    };
    let requests: Vec<Value> = serde_json::from_reader(io::stdin()).expect("a list of requests");
    let answer = |request| answer(&generator, request).unwrap_or_else(|error| error.to_string().into());
    println!("{}", requests.iter().map(answer).collect::<Value>());
    Ok(())
}
