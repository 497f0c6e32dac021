//! Pipelines, and the tokenizer, the image processor and the rest that they are made of, over a model's side files.

mod generation;
mod host;
mod image_processor;
mod labels;
mod pipeline;
mod pooling;
mod tokenizer;

use tensorweft_graph::Bytes;
use tensorweft_tasks::{Files, Pending};
pub use tensorweft_tasks::{Task, Value};

pub use self::generation::GenerationConfig;
pub use self::image_processor::ImageProcessor;
pub use self::labels::{Label, Labels};
pub use self::pipeline::{Pipeline, PipelineOptions, pipeline};
pub use self::pooling::Pooling;
pub use self::tokenizer::{TokenBatch, Tokenizer};
use crate::{Image, Model};

struct SideFiles<'a>(&'a Model);

impl Files for SideFiles<'_> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn read<'a>(&'a self, path: &'a str) -> Pending<'a, Option<Bytes>> {
        Box::pin(async move { self.0.read_side_file(path) })
    }
}

impl From<Image> for Value {
    fn from(image: Image) -> Self {
        Self::Pixels(image.pixels)
    }
}

/// In seconds from 1970.
fn local_time() -> i64 {
    chrono::Local::now().naive_local().and_utc().timestamp()
}
