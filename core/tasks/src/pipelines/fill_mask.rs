//! `fill-mask`.

use tensorweft_graph::{Error, Result};

use super::Inputs;
use super::text_model::{TextModel, batch_size, encode_all};
use crate::scores::{ranked, softmax};
use crate::settings::Settings;
use crate::text::{Fit, Text};
use crate::{Head, Host, Value};

pub struct MaskFiller(TextModel);

impl MaskFiller {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        TextModel::open(host, Head::MaskedLm).await.map(Self)
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        let TextModel { tokenizer, network } = &self.0;
        let top_k = options.count("top_k")?.unwrap_or(5);
        let targets = self.targets(options)?;
        let fit = self.0.fit(options, false)?;
        // The logits of one text may take hundreds of megabytes.
        let batch_size = batch_size(options)?.min(4);
        options.finish()?;

        let (mask, mask_id) = tokenizer.special("mask_token").ok_or_else(|| {
            Error::invalid("the model's tokenizer has no mask token").with_help("use a masked language model")
        })?;
        let mut inputs = Inputs::of(inputs);
        inputs.is_list &= inputs.items.len() != 1;
        let texts: Vec<Text> = inputs.texts()?.into_iter().map(Text::from).collect();
        let encodings = encode_all(tokenizer, &texts, fit)?;
        if let Some(text) = encodings.iter().position(|encoding| !encoding.get_ids().contains(&mask_id)) {
            return Err(Error::invalid(format!("text {} has no {mask}", text + 1))
                .with_help(format!("write {mask} where a word is to be filled in")));
        }
        let results = self.0.run(&encodings, network.output(&["logits"])?, 3, batch_size, |text, row| {
            let ids = encodings[text].get_ids();
            let masks: Vec<usize> = (0..ids.len()).filter(|&at| ids[at] == mask_id).collect();
            let proposals = |&at: &usize| {
                let scores = softmax(&row.values[at * row.width..][..row.width]);
                let candidates = targets.clone().unwrap_or_else(|| (0..row.width as u32).collect());
                let scores: Vec<f32> =
                    candidates.iter().map(|&id| scores.get(id as usize).map_or(0.0, |score| *score)).collect();
                let proposal = |rank: usize| {
                    let mut filled = ids.to_vec();
                    filled[at] = candidates[rank];
                    filled.retain(|&id| Some(id) != tokenizer.pad_id);
                    Ok(Value::map([
                        ("score", scores[rank].into()),
                        ("token", candidates[rank].into()),
                        ("token_str", tokenizer.decode(&[candidates[rank]], false)?.into()),
                        ("sequence", tokenizer.decode(&filled, masks.len() == 1)?.into()),
                    ]))
                };
                ranked(&scores, top_k).into_iter().map(proposal).collect::<Result<Value>>()
            };
            if let [only] = &masks[..] { proposals(only) } else { masks.iter().map(proposals).collect() }
        });
        Ok(inputs.results(results.await?))
    }

    /// A target that is not one token counts as its first.
    fn targets(&self, options: &Settings) -> Result<Option<Vec<u32>>> {
        let Some(targets) = options.get::<Vec<String>>("targets")? else { return Ok(None) };
        let mut ids = Vec::new();
        for target in targets {
            ids.extend(self.0.tokenizer.id(&target).or(self.0.tokenizer.ids(&target, Fit::BARE)?.first().copied()));
        }
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() { Err(options.wrong("targets", "at least one word")) } else { Ok(Some(ids)) }
    }
}
