//! Pipelines, without their models. It is a module apart, so that only a page that has a pipeline downloads tokenizers
//! and the rest. Each pipeline has an instance, with plain exports; `web/src/tasks-module.ts` is their other side.
//!
//! With the feature `decoders` it is a second module, which only decodes pictures and recordings.
//!
//! A message is JSON, followed by the blobs that it refers to by number. A command runs until it is done, or until it
//! has to ask JavaScript for a file or for a run of a model; the next message is then the reply.

#![cfg(target_family = "wasm")]
// For the names of the exports.
#![allow(unsafe_code)]

mod host;
mod message;

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tensorweft_graph::{Error, Result};
use tensorweft_tasks::{Medium, Pending, Pipeline, Value};

use self::host::{Page, exchange};
use self::message::Message;

thread_local! {
    /// The parts of the message that is coming in, and then those of the answer.
    static PARTS: RefCell<Vec<Vec<u8>>> = RefCell::default();
    static PIPELINE: RefCell<Option<Rc<Pipeline>>> = RefCell::default();
    static COMMAND: RefCell<Option<Pending<'static, Value>>> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn clear() {
    PARTS.take();
}

/// Makes room for the next part of a message, or returns null.
#[unsafe(no_mangle)]
extern "C" fn reserve(len: usize) -> *mut u8 {
    let mut part = Vec::new();
    if part.try_reserve_exact(len).is_err() {
        return std::ptr::null_mut();
    }
    part.resize(len, 0);
    let start = part.as_mut_ptr();
    PARTS.with_borrow_mut(|parts| parts.push(part));
    start
}

#[unsafe(no_mangle)]
extern "C" fn part_start(number: usize) -> *const u8 {
    PARTS.with_borrow(|parts| parts[number].as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn part_length(number: usize) -> usize {
    PARTS.with_borrow(|parts| parts[number].len())
}

/// Takes the message, and gives the number of parts of the answer, which has `ask`, `done` or `error`.
#[unsafe(no_mangle)]
extern "C" fn send() -> usize {
    let answer = if cfg!(feature = "decoders") { decode } else { answer };
    let answer = Message::read(PARTS.take()).and_then(answer).unwrap_or_else(|error| {
        let fields = [error.kind().to_string().into(), error.message().into(), error.help().into()];
        Message::of([("error", Value::List(fields.into()))])
    });
    PARTS.set(answer.into_parts());
    PARTS.with_borrow(Vec::len)
}

fn decode(question: Message) -> Result<Message> {
    let medium = if question.json["is_sound"] == Value::Bool(true) { Medium::Sound } else { Medium::Picture };
    let file = question.blob(&question.json["file"]).unwrap_or_default();
    medium.decode(file, question.json["location"].as_str()).map(Message::done)
}

fn answer(message: Message) -> Result<Message> {
    if message.json.get("filter").is_some() {
        return Ok(host::filter(&message));
    }
    if let (Some(tokens), Some(pipeline)) = (message.json.get("detokenize"), PIPELINE.with_borrow(Clone::clone)) {
        return pipeline.detokenize(&host::tokens(tokens)).map(|text| Message::done(text.into()));
    }
    let mut command = match message.json.get("reply") {
        Some(_) => {
            exchange::reply(message);
            COMMAND.take().ok_or_else(|| Error::invalid("nothing was asked"))?
        }
        None => {
            // One that was left waiting has been given up.
            COMMAND.take();
            Box::pin(execute(message))
        }
    };
    let Poll::Ready(result) = command.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
        COMMAND.set(Some(command));
        return Ok(exchange::question());
    };
    result.map(Message::done)
}

async fn execute(command: Message) -> Result<Value> {
    let text = |key: &str| command.json[key].as_str().unwrap_or_default();
    let page = Page {
        name: text("name").into(),
        variant: text("variant").into(),
        local_time: command.json["local_time"].as_f64().unwrap_or(0.0) as i64,
    };
    let Some(pipeline) = PIPELINE.with_borrow(Clone::clone) else {
        let pipeline = Pipeline::open(text("task").parse()?, &page).await?;
        let task = pipeline.task().to_string();
        PIPELINE.set(Some(pipeline.into()));
        return Ok(task.into());
    };
    let inputs = command.unpack(&command.json["inputs"])?;
    pipeline.run(&inputs, &[&command.json["options"]], &page).await
}

/// The seeds of hash tables, which is all that asks for randomness here. Their keys are the model's vocabulary.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, len: usize) -> Result<(), getrandom::Error> {
    for at in 0..len {
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { start.add(at).write((at as u8).wrapping_mul(167).wrapping_add(13)) };
    }
    Ok(())
}
