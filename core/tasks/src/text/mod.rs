//! From texts to a model's inputs, and from tokens to texts.

mod batch;
mod chat;
mod contained;
#[cfg(feature = "schemas")]
mod schema;
mod tokenizer;
mod vocabulary;

pub use batch::{Padded, batches, ids_port, pad};
pub use chat::ChatTemplate;
pub use tokenizer::{Encoded, Fit, Text, Tokenizer};
pub(crate) use tokenizer::{clean_up, named_token};
