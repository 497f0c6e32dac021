//! `object-detection`.

use tensorweft_graph::{Error, Result};

use super::picture_model::{PictureModel, Request};
use super::text_model::batch_size;
use super::{Inputs, config};
use crate::scores::{Labels, argmax, ranked, sigmoid, softmax};
use crate::settings::Settings;
use crate::{Head, Host, Surroundings, Value};

/// How logits become detections, which the processor's class decides.
#[derive(Clone, Copy)]
enum Scoring {
    /// Each query has one class, and the last means that nothing is there.
    Softmax,
    /// The best pairs of a query and a class: so many, or as many as there are queries.
    Sigmoid(Option<usize>),
}

pub struct Detector {
    model: PictureModel,
    labels: Labels,
    scoring: Scoring,
}

impl Detector {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let labels = Labels::read(&config(host).await?)?;
        let model = PictureModel::open(host, Head::ObjectDetection).await?;
        let scoring = match &model.class[..] {
            "detr" | "yolos" => Scoring::Softmax,
            "conditionaldetr" | "deformabledetr" => Scoring::Sigmoid(Some(100)),
            "rtdetr" => Scoring::Sigmoid(None),
            class => {
                return Err(Error::unsupported(format!(
                    "the image processor {class:?} of {} gives no boxes here",
                    host.name()
                ))
                .with_help("use a DETR, Conditional DETR, Deformable DETR, RT-DETR or YOLOS model"));
            }
        };
        Ok(Self { model, labels, scoring })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let threshold = options.get::<f64>("threshold")?.unwrap_or(0.5) as f32;
        let network = &self.model.network;
        let outputs = &[network.named_output("logits")?, network.named_output("pred_boxes")?];
        let request = Request { outputs, ranks: &[3], other_inputs: &[], batch_size: batch_size(options)? };
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let results = self.model.run(inputs.items, request, world, |outputs, row, size| {
            let (boxes, _) = outputs[1].item(row).as_chunks::<4>();
            let [height, width] = size.map(|side| side as f32);
            let detection = |(query, class, score): (usize, usize, f32)| {
                let [x, y, across, down] = *boxes.get(query)?;
                let edges = [
                    ("xmin", (x - across / 2.0) * width),
                    ("ymin", (y - down / 2.0) * height),
                    ("xmax", (x + across / 2.0) * width),
                    ("ymax", (y + down / 2.0) * height),
                ];
                let edges = Value::map(edges.map(|(name, edge)| (name, (edge as i64).into())));
                Some(Value::map([("score", score.into()), ("label", self.labels.name(class).into()), ("box", edges)]))
            };
            let scored = self.scoring.apply(outputs[0].item(row), outputs[0].width());
            Ok(scored.into_iter().filter(|&(.., score)| score > threshold).filter_map(detection).collect())
        });
        Ok(inputs.results(results.await?))
    }
}

impl Scoring {
    /// The query, the class and the score of each candidate.
    fn apply(self, logits: &[f32], classes: usize) -> Vec<(usize, usize, f32)> {
        match self {
            Self::Softmax => {
                let best = |(query, logits)| {
                    let scores = softmax(logits);
                    let class = argmax(&scores[..classes - 1]);
                    (query, class, scores[class])
                };
                logits.chunks(classes).enumerate().map(best).collect()
            }
            Self::Sigmoid(count) => {
                let best = ranked(logits, count.unwrap_or(logits.len() / classes));
                best.into_iter().map(|at| (at / classes, at % classes, sigmoid(logits[at]))).collect()
            }
        }
    }
}
