//! Files and models, which JavaScript has. `web/src/pipeline-host.ts` answers these questions.

use std::cell::RefCell;

use tensorweft_graph::{Array, Bytes, DType, Dim, Error, Port, Result};
use tensorweft_tasks::generation::{Decoding, LogitsHook};
use tensorweft_tasks::{
    Files, Generator, Head, Host, Medium, Network, ONNX_DECODERS, ONNX_ENCODERS, Pending, Surroundings, Value,
    onnx_paths,
};

use self::exchange::ask;
use crate::message::{Message, float_bytes, floats, numbers};

/// As in `web/engine/src/decoding.rs`.
const END_OF_LIST: u32 = u32::MAX;

thread_local!(static HOOK: RefCell<Option<LogitsHook>> = RefCell::default());

/// A command has one question open at a time. If JavaScript cannot answer, it gives the command up.
pub mod exchange {
    use std::cell::RefCell;
    use std::task::Poll;

    use crate::message::Message;

    thread_local! {
        static QUESTION: RefCell<Message> = RefCell::default();
        static REPLY: RefCell<Option<Message>> = RefCell::default();
    }

    pub async fn ask(question: Message) -> Message {
        QUESTION.set(question);
        std::future::poll_fn(|_| REPLY.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub fn question() -> Message {
        QUESTION.take()
    }

    pub fn reply(reply: Message) {
        REPLY.set(Some(reply));
    }
}

pub struct Page {
    pub name: String,
    /// The suffix of the ONNX files' names.
    pub variant: String,
    pub local_time: i64,
}

impl Page {
    fn paths(&self, names: &[&str]) -> Value {
        onnx_paths(names, &self.variant).into()
    }
}

impl Files for Page {
    fn name(&self) -> &str {
        &self.name
    }

    fn read<'a>(&'a self, path: &'a str) -> Pending<'a, Option<Bytes>> {
        Box::pin(async move {
            let reply = ask(Message::of([("ask", "side file".into()), ("path", path.into())])).await;
            Ok(reply.blob(&reply.json["reply"]).map(|bytes| Bytes::new(bytes.to_vec())))
        })
    }
}

impl Surroundings for Page {
    fn open<'a>(&'a self, location: &'a str, medium: Medium) -> Pending<'a, Value> {
        Box::pin(ask_to_decode(Message::default(), ("location", location.into()), medium))
    }

    fn decode<'a>(&'a self, file: &'a [u8], medium: Medium) -> Pending<'a, Value> {
        let mut message = Message::default();
        let blob = message.attach(file.to_vec());
        Box::pin(ask_to_decode(message, ("file", blob), medium))
    }

    fn local_time(&self) -> i64 {
        self.local_time
    }
}

/// JavaScript passes the question on to the module of the decoders.
async fn ask_to_decode(mut message: Message, source: (&str, Value), medium: Medium) -> Result<Value> {
    message.json = Value::map([("ask", "decode".into()), ("is_sound", (medium == Medium::Sound).into()), source]);
    let reply = ask(message).await;
    reply.unpack(&reply.json["reply"])
}

impl Host for Page {
    fn network(&self, head: Head) -> Pending<'_, Box<dyn Network>> {
        Box::pin(async move {
            let paths = self.paths(head.onnx_names());
            let question =
                Message::of([("ask", "network".into()), ("paths", paths), ("head", format!("{head:?}").into())]);
            Ok(Box::new(Remote::of(&ask(question).await.json["reply"])?) as _)
        })
    }

    fn generator(&self, has_encoder: bool) -> Pending<'_, Box<dyn Generator>> {
        Box::pin(async move {
            let decoders = if has_encoder { ONNX_DECODERS.to_vec() } else { [&["model"], ONNX_DECODERS].concat() };
            let encoders = has_encoder.then(|| self.paths(ONNX_ENCODERS));
            let question = [("ask", "decoder".into()), ("paths", self.paths(&decoders)), ("encoders", encoders.into())];
            Ok(Box::new(Remote::of(&ask(Message::of(question)).await.json["reply"])?) as _)
        })
    }
}

/// The pipeline's one model. As a generator, it may stand for what its encoder gave last.
#[derive(Default)]
struct Remote {
    inputs: Vec<Port>,
    outputs: Vec<String>,
    is_encoded: bool,
}

impl Remote {
    fn of(described: &Value) -> Result<Self> {
        let name = |port: &Value| port["name"].as_str().unwrap_or_default().to_owned();
        let dim = |size: &Value| match size.as_f64() {
            Some(size) => Dim::from(size as usize),
            None => Dim::symbol(size.as_str().unwrap_or_default()),
        };
        let port = |port: &Value| {
            let dtype = DType::ALL.iter().copied().find(|dtype| port["dtype"].as_str() == Some(&dtype.to_string()));
            let dtype = dtype.ok_or_else(|| Error::unsupported(format!("an input has the dtype {}", port["dtype"])))?;
            Ok(Port::tensor(name(port), dtype, port["shape"].as_list().map(|sizes| sizes.iter().map(dim).collect())))
        };
        let [inputs, outputs] = ["inputs", "outputs"].map(|side| described[side].as_list().unwrap_or_default());
        let inputs = inputs.iter().map(port).collect::<Result<_>>()?;
        Ok(Self { inputs, outputs: outputs.iter().map(name).collect(), is_encoded: false })
    }
}

async fn ask_with(question: &str, inputs: Vec<(String, Array)>, wanted: &[String]) -> Result<Message> {
    let mut message = Message::default();
    let inputs = message.pack_arrays(inputs)?;
    message.json = Value::map([("ask", question.into()), ("inputs", inputs), ("wanted", wanted.to_vec().into())]);
    Ok(ask(message).await)
}

impl Network for Remote {
    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> Vec<String> {
        self.outputs.clone()
    }

    /// The engine does not tell of a model's nodes, and Optimum's exports give logits.
    fn ends_in_activation(&self, _output: &str) -> bool {
        false
    }

    fn run<'a>(&'a self, inputs: Vec<(String, Array)>, wanted: &'a [String]) -> Pending<'a, Vec<Array>> {
        Box::pin(async move {
            let reply = ask_with("run", inputs, wanted).await?;
            (0..wanted.len()).map(|output| reply.unpack_array(&reply.json["reply"][output])).collect()
        })
    }
}

impl Generator for Remote {
    fn encoder_inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn encode(&self, inputs: Vec<(String, Array)>) -> Pending<'_, Box<dyn Generator>> {
        Box::pin(async move {
            ask_with("encode", inputs, &[]).await?;
            Ok(Box::new(Self { is_encoded: true, ..Self::default() }) as _)
        })
    }

    fn generate<'a>(&'a self, prompts: &'a [Vec<u32>], decoding: &'a Decoding) -> Pending<'a, Vec<Vec<u32>>> {
        Box::pin(async move {
            HOOK.set(decoding.hook.clone());
            let question = Message::of([
                ("ask", "generate".into()),
                ("encoded", self.is_encoded.into()),
                ("prompts", joined(prompts)),
                ("decoding", described(decoding)),
                ("filters", decoding.hook.is_some().into()),
            ]);
            let reply = ask(question).await;
            Ok((0..prompts.len()).map(|row| tokens(&reply.json["reply"][row])).collect())
        })
    }
}

pub fn tokens(list: &Value) -> Vec<u32> {
    numbers(list).into_iter().map(|token| token as u32).collect()
}

fn joined(lists: &[Vec<u32>]) -> Value {
    lists.iter().flat_map(|list| list.iter().copied().chain([END_OF_LIST])).collect()
}

fn described(decoding: &Decoding) -> Value {
    let sampling = decoding.sampling;
    Value::map([
        ("max_tokens", decoding.max_tokens.into()),
        ("min_tokens", decoding.min_tokens.into()),
        ("stop_tokens", decoding.stop_tokens.clone().into()),
        ("repetition_penalty", decoding.repetition_penalty.into()),
        ("no_repeat_ngram_size", decoding.no_repeat_ngram_size.into()),
        ("suppress_tokens", decoding.suppress_tokens.clone().into()),
        ("begin_suppress_tokens", decoding.begin_suppress_tokens.clone().into()),
        ("bad_words", joined(&decoding.bad_words)),
        ("forced_tokens", decoding.forced_tokens.iter().flat_map(|&(at, token)| [at as u32, token]).collect()),
        ("beams", decoding.beams.into()),
        ("length_penalty", decoding.length_penalty.into()),
        ("early_stopping", (decoding.early_stopping as u32).into()),
        ("temperature", sampling.map(|sampling| sampling.temperature).into()),
        ("top_k", sampling.and_then(|sampling| sampling.top_k).into()),
        ("top_p", sampling.and_then(|sampling| sampling.top_p).into()),
        ("min_p", sampling.and_then(|sampling| sampling.min_p).into()),
        ("prompt_lookup", decoding.prompt_lookup.into()),
        // JavaScript's numbers have 53 bits.
        ("seed", sampling.and_then(|sampling| sampling.seed).map(|seed| (seed % (1 << 53)) as i64).into()),
    ])
}

/// Applies the hook of the text that is being generated.
pub fn filter(message: &Message) -> Message {
    let row = message.json["filter"].as_f64().unwrap_or(0.0) as usize;
    let tokens = tokens(&message.json["tokens"]);
    let mut logits = floats(message.blob(&message.json["logits"]).unwrap_or_default());
    HOOK.with_borrow(|hook| hook.iter().for_each(|hook| hook(row, &tokens, &mut logits)));
    let mut answer = Message::default();
    answer.json = Value::map([("done", answer.attach(float_bytes(&logits)))]);
    answer
}
