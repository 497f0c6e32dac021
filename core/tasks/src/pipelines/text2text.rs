//! `text2text-generation`.

use tensorweft_graph::{Error, Result};

use super::Inputs;
use super::text_generation::{Detokenising, reseeded, sequence_count};
use super::text_model::{encode_all, plan};
use crate::generation::{GenerationConfig, Layers};
use crate::settings::Settings;
use crate::text::{Fit, Text, Tokenizer, pad};
use crate::{Generator, Host, Value};

const DEFAULT_BATCH: usize = 8;

pub struct TextRewriter {
    generator: Box<dyn Generator>,
    tokenizer: Tokenizer,
    config: GenerationConfig,
}

impl TextRewriter {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let config = GenerationConfig::read(host).await?;
        if config.config.is_present() && !config.config.flag("is_encoder_decoder")? {
            return Err(Error::invalid(format!("{} is not an encoder-decoder model", host.name()))
                .with_help("use the task text-generation"));
        }
        Ok(Self { generator: host.generator(true).await?, tokenizer: Tokenizer::open(host, None).await?, config })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        let Self { generator, tokenizer, config } = self;
        let generation = config.resolve(options, &Value::map([("num_beams", 4.into())]), tokenizer)?;
        let settings = Layers { call: options, file: &config.file };
        settings.refuse_unless("stop_strings", 0.0)?;
        let decoding = generation.after(1, tokenizer.positions)?;
        let copies = sequence_count(&settings, &decoding)?;
        let start = options.get("decoder_start_token_id")?.map_or_else(|| config.decoder_start(), Ok)?;
        let detokenising = Detokenising::read(options, Some(false))?;
        let batch_size = options.count("batch_size")?.unwrap_or(DEFAULT_BATCH);
        let prefix = options.get::<String>("prefix")?.or(config.config.get("prefix")?).unwrap_or_default();
        let truncates = options.flag("truncation")?;
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let texts: Vec<String> = inputs.texts()?.iter().map(|text| format!("{prefix}{text}")).collect();
        let rows: Vec<Text> = texts.iter().flat_map(|text| std::iter::repeat_n(text.as_str().into(), copies)).collect();
        let fit = Fit { max_length: tokenizer.max_length.filter(|_| truncates), ..Fit::WHOLE };
        let encodings = encode_all(tokenizer, &rows, fit)?;
        let mut results = vec![Value::Null; rows.len()];
        for (number, batch) in plan(&encodings, generator.encoder_inputs(), tokenizer, batch_size).iter().enumerate() {
            let rows: Vec<_> = batch.iter().map(|&row| &encodings[row]).collect();
            let encoded = generator.encode(pad(&rows, generator.encoder_inputs(), tokenizer, false, 0)?.inputs).await?;
            let generated =
                encoded.generate(&vec![vec![start]; rows.len()], &reseeded(decoding.clone(), number)).await?;
            for (&row, tokens) in batch.iter().zip(generated) {
                let text = detokenising.text(tokenizer, &[&[start], &tokens[..]].concat())?;
                results[row] = Value::map([("generated_text", text.into())]);
            }
        }
        Ok(match inputs.is_list && copies > 1 {
            true => results.chunks(copies).map(<[Value]>::to_vec).collect(),
            false => results.into(),
        })
    }
}
