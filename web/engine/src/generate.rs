//! The token loop of a language model.

use std::cell::Cell;
use std::rc::Rc;

use tensorweft::{GenerateOptions, TokenGenerator};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::task::Task;

#[wasm_bindgen]
pub struct Generator(pub(crate) TokenGenerator);

#[wasm_bindgen]
pub struct Sampling(GenerateOptions);

#[wasm_bindgen]
impl Sampling {
    #[wasm_bindgen(constructor)]
    pub fn new(
        seed: u32,
        temperature: Option<f64>,
        top_k: Option<usize>,
        top_p: Option<f64>,
        min_p: Option<f64>,
        prompt_lookup: usize,
    ) -> Self {
        let mut options = GenerateOptions::default().seed(seed.into()).prompt_lookup(prompt_lookup);
        if let Some(temperature) = temperature {
            options = options.temperature(temperature);
        }
        if let Some(k) = top_k {
            options = options.top_k(k);
        }
        if let Some(p) = top_p {
            options = options.top_p(p);
        }
        if let Some(share) = min_p {
            options = options.min_p(share);
        }
        Self(options)
    }
}

#[wasm_bindgen]
impl Generator {
    pub fn begin(
        &self,
        prompt: &[u32],
        max_tokens: usize,
        stop_tokens: Vec<u32>,
        sampling: Sampling,
    ) -> Throws<Tokens> {
        let tokens = self.0.generate(prompt, &sampling.0.max_tokens(max_tokens).stop_tokens(stop_tokens))?;
        Ok(Tokens(Rc::new(Some(tokens).into())))
    }
}

/// A task holds the text while it works, so one that is cancelled ends it.
#[wasm_bindgen]
pub struct Tokens(Rc<Cell<Option<tensorweft::Tokens>>>);

#[wasm_bindgen]
impl Tokens {
    /// Gives the next token, or `undefined` at the end.
    pub fn step(&self) -> Task {
        let place = self.0.clone();
        Task::new(async move {
            let Some(mut tokens) = place.take() else { return Ok(None) };
            let token = tokens.next_async().await?;
            place.set(Some(tokens));
            Ok(token)
        })
    }
}
