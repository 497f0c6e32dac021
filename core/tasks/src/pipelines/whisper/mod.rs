//! `automatic-speech-recognition` with Whisper, which hears 30 seconds at a time.

mod languages;
mod timestamps;
mod transcript;

use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use self::timestamps::Timestamps;
use self::transcript::{Window, segments};
use super::{Inputs, with_content};
use crate::audio::{self, Chunking, LogMel};
use crate::generation::{Decoding, Generation, GenerationConfig, Layers, allow_only};
use crate::model::floats_as;
use crate::settings::{Setting, Settings};
use crate::text::Tokenizer;
use crate::{Files, Generator, Host, Medium, Surroundings, Value};

/// The encoder halves the frames, and a timestamp counts what is left.
const FRAMES_PER_STEP: usize = 2;

pub struct Whisper {
    generator: Box<dyn Generator>,
    tokenizer: Tokenizer,
    mel: LogMel,
    config: GenerationConfig,
    timestamps: Timestamps,
    /// Their tokens. A model for English alone has none.
    languages: Vec<u32>,
}

/// What a call asks of each recording.
struct Request {
    generation: Generation,
    /// `None` is detected.
    language: Option<u32>,
    task: Option<u32>,
    wants_times: bool,
}

impl Whisper {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let mel = LogMel::read(&(host as &dyn Files).processor(&["feature_extractor", "audio_processor"]).await?)?;
        let config = GenerationConfig::read(host).await?;
        let generator = host.generator(true).await?;
        let tokenizer = Tokenizer::open(host, None).await?;
        let token = |key: &str, name: &str| {
            config.file.get::<u32>(key)?.or(tokenizer.id(name)).ok_or_else(|| config.file.wrong(key, "a token"))
        };
        let timestamps = Timestamps {
            first: token("no_timestamps_token_id", "<|notimestamps|>")?.saturating_add(1),
            end_token: token("eos_token_id", "<|endoftext|>")?,
            latest_start: config.file.get::<u32>("max_initial_timestamp_index")?.filter(|&steps| steps < u32::MAX),
        };
        let listed = config.file.value()["lang_to_id"].as_map().unwrap_or_default();
        let languages = listed.iter().filter_map(|(_, id)| u32::read(id)).collect();
        Ok(Self { generator, tokenizer, mel, config, timestamps, languages })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let request = self.request(options)?;
        let wants_language = options.flag("return_language")?;
        let chunking = Chunking::read(options, None, self.mel.rate, 1)?;
        if chunking.is_some_and(|chunking| chunking.length() > self.mel.frames * self.mel.hop) {
            return Err(options.wrong("chunk_length_s", "no more than the model hears at once, or leave it out"));
        }
        options.count("batch_size")?;
        options.raw("ignore_warning");
        options.finish()?;

        let inputs = Inputs::recordings(inputs);
        let seconds = |samples: usize| samples as f64 / self.mel.rate as f64;
        let mut results = Vec::new();
        for input in inputs.items {
            let samples =
                with_content(input, Medium::Sound, world, |content| audio::samples(content, self.mel.rate)).await?;
            let mut windows = Vec::new();
            match chunking {
                None => windows = self.listen(&samples, &request).await?,
                Some(chunking) => {
                    for chunk in chunking.cut(samples.len()) {
                        let left = (chunk.left > 0).then(|| seconds(chunk.left));
                        let right = (chunk.right > 0).then(|| seconds(chunk.samples.len() - chunk.right));
                        for window in self.listen(&samples[chunk.samples.clone()], &request).await? {
                            let overlap = [left, right].map(|time| time.map(|time| time - window.start));
                            windows.push(Window {
                                start: window.start + seconds(chunk.samples.start),
                                overlap,
                                ..window
                            });
                        }
                    }
                }
            }
            results.push(self.result(&windows, request.wants_times, wants_language)?);
        }
        Ok(inputs.results(results))
    }

    fn request(&self, options: &Settings) -> Result<Request> {
        let file = &self.config.file;
        let settings = Layers { call: options, file };
        for key in
            ["compression_ratio_threshold", "condition_on_prev_tokens", "logprob_threshold", "no_speech_threshold"]
        {
            settings.refuse_unless(key, 0.0)?;
        }
        if options.raw("return_timestamps").is_some_and(|unit| unit.as_str().is_some()) {
            return Err(options.unsupported("return_timestamps", "give true, for the times of segments"));
        }
        // Whisper samples whenever it has a temperature.
        let samples = options.get::<f64>("temperature")?.is_some_and(|temperature| temperature > 0.0);
        let defaults = Value::map([("num_beams", if samples { 1 } else { 5 }.into()), ("do_sample", samples.into())]);
        let generation = self.config.resolve(options, &defaults, &self.tokenizer)?;

        let (language, task) = (settings.get::<String>("language")?, settings.get::<String>("task")?);
        let is_stated = language.is_some() || task.is_some();
        if is_stated && self.languages.is_empty() {
            return Err(Error::invalid("the model knows only English, and takes no language or task")
                .with_help("leave those out, or use a multilingual model"));
        }
        let id = |table: &str, name: &str, key: &str, expected: &str| {
            u32::read(&file.value()[table][name]).ok_or_else(|| options.wrong(key, expected))
        };
        let language_id = |name: &String| {
            id(
                "lang_to_id",
                &languages::token(name),
                "language",
                "a language that the model knows, such as \"french\" or \"fr\"",
            )
        };
        let task = task.or(language.as_ref().map(|_| "transcribe".into()));
        let task_id = |name: &String| id("task_to_id", name, "task", "\"transcribe\" or \"translate\"");
        // Older files force the language and the task by position.
        let lists = [file, &self.config.config].map(|settings| settings.value()["forced_decoder_ids"].as_list());
        let forced = lists.into_iter().flatten().next().filter(|_| !is_stated).unwrap_or_default();
        let forced = |position: usize| {
            let token = u32::read(&forced.iter().find(|entry| usize::read(&entry[0]) == Some(position))?[1])?;
            Some(token).filter(|token| token + 1 != self.timestamps.first)
        };
        Ok(Request {
            generation,
            language: language.as_ref().map(language_id).transpose()?.or(forced(1)),
            task: task.as_ref().map(task_id).transpose()?.or(forced(2)),
            wants_times: settings.get("return_timestamps")?.unwrap_or(false),
        })
    }

    /// A window starts where the last whole segment of the one before it ended, so a long recording needs timestamps.
    async fn listen(&self, samples: &[f32], request: &Request) -> Result<Vec<Window>> {
        let Self { mel, timestamps, .. } = self;
        let features = mel.compute(samples);
        let frames = features.len() / mel.bands();
        let has_times = request.wants_times || frames > mel.frames;
        let start_token = self.config.decoder_start()?;
        let positions = self.config.config.get("max_target_positions")?;
        let mut language = request.language;
        let (mut windows, mut first) = (Vec::new(), 0);
        while first < frames {
            let encoded = self.encode(&features, first).await?;
            if language.is_none() && !self.languages.is_empty() {
                language = self.detect_language(&*encoded, start_token).await?;
            }
            let no_times = (!has_times).then_some(timestamps.first - 1);
            let prompt: Vec<u32> =
                [Some(start_token), language, request.task, no_times].into_iter().flatten().collect();
            let mut decoding = request.generation.after(prompt.len(), positions)?;
            if has_times {
                let (rules, skipped) = (*timestamps, prompt.len());
                decoding.hook = Some(Arc::new(move |_, tokens, logits| rules.constrain(&tokens[skipped..], logits)));
            }
            let mut tokens = encoded.generate(&[prompt], &decoding).await?.concat();
            tokens.pop_if(|last| decoding.stop_tokens.contains(last));
            let steps = timestamps.drop_unfinished(&mut tokens);
            tokens.retain(|&token| token < timestamps.end_token || timestamps.is_one(token));
            windows.push(Window {
                tokens,
                start: (first * mel.hop) as f64 / mel.rate as f64,
                overlap: [None; 2],
                language,
            });
            first += steps.map_or(mel.frames, |steps| steps * FRAMES_PER_STEP);
        }
        Ok(windows)
    }

    /// The window from frame `first` on, filled up with zeros.
    async fn encode(&self, features: &[f32], first: usize) -> Result<Box<dyn Generator>> {
        let (bands, width) = (self.mel.bands(), self.mel.frames);
        let mut window = vec![0.0; bands * width];
        for (band, place) in features.chunks(features.len() / bands).zip(window.chunks_mut(width)) {
            let count = (band.len() - first).min(width);
            place[..count].copy_from_slice(&band[first..][..count]);
        }
        let ports = self.generator.encoder_inputs();
        let port = ports.iter().find(|port| port.name == "input_features").ok_or_else(|| {
            Error::invalid("the encoder has no input named \"input_features\"").with_help("export it with Optimum")
        })?;
        self.generator.encode(vec![(port.name.clone(), floats_as(port.dtype, window, &[1, bands, width])?)]).await
    }

    async fn detect_language(&self, encoded: &dyn Generator, start_token: u32) -> Result<Option<u32>> {
        let mut languages = self.languages.clone();
        languages.sort_unstable();
        let hook =
            move |_, _: &[u32], logits: &mut [f32]| allow_only(logits, |token| languages.binary_search(&token).is_ok());
        let decoding = Decoding { max_tokens: 1, hook: Some(Arc::new(hook)), ..Decoding::default() };
        Ok(encoded.generate(&[vec![start_token]], &decoding).await?.concat().first().copied())
    }

    fn result(&self, windows: &[Window], wants_times: bool, wants_language: bool) -> Result<Value> {
        let step = (FRAMES_PER_STEP * self.mel.hop) as f64 / self.mel.rate as f64;
        let (mut whole, mut chunks) = (String::new(), Vec::new());
        for segment in segments(windows, self.timestamps, step) {
            let text = self.tokenizer.decode(&segment.tokens, false)?;
            whole += &text;
            let language = segment.language.and_then(|id| languages::name(&self.tokenizer.token(id)?));
            let entries = [
                wants_language.then(|| ("language", language.into())),
                wants_times.then(|| ("timestamp", segment.times.into())),
                Some(("text", text.into())),
            ];
            chunks.push(Value::map(entries.into_iter().flatten()));
        }
        let chunks = (wants_times || wants_language).then(|| ("chunks", chunks.into()));
        Ok(Value::map([("text", whole.into())].into_iter().chain(chunks)))
    }
}
