//! TensorBoard's event files: records of a length, a protocol buffer, and a checksum of each.

mod graph;

use std::fs::File;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use image::{ExtendedColorType, ImageFormat};
use tensorweft_formats::io_error;
use tensorweft_formats::protobuf::{Writer, message};
use tensorweft_graph::{DType, Error, Graph, Result};
use tensorweft_runtime::Tensor;

const EVENT_TIME: u64 = 1;
const EVENT_STEP: u64 = 2;
const EVENT_VERSION: u64 = 3;
const EVENT_GRAPH: u64 = 4;
const EVENT_SUMMARY: u64 = 5;
const EVENT_SESSION: u64 = 7;
const VALUE_TAG: u64 = 1;
const VALUE_NUMBER: u64 = 2;
const VALUE_IMAGE: u64 = 4;
const VALUE_HISTOGRAM: u64 = 5;
const VALUE_TENSOR: u64 = 8;
const VALUE_METADATA: u64 = 9;
const BUCKETS: usize = 30;
const EXAMPLES: usize = 4;

/// Writes a log that `tensorboard --logdir` shows. Each entry goes to the file at once.
#[derive(Debug)]
pub struct TensorBoard {
    file: File,
    path: PathBuf,
}

fn now() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl TensorBoard {
    /// Starts a new event file in `folder`, which is made if need be.
    ///
    /// # Errors
    /// Here and in the other methods, if the file cannot be written.
    pub fn create(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut board = Self::create_empty(folder).map_err(|cause| io_error("write to", folder, &cause))?;
        board.write_version().map(|()| board)
    }

    pub(crate) fn create_empty(folder: &Path) -> std::io::Result<Self> {
        // TensorBoard reads the files of a folder in the order of their names.
        let time = now();
        let path = folder.join(format!(
            "events.out.tfevents.{}.{:09}.{}",
            time.as_secs(),
            time.subsec_nanos(),
            std::process::id()
        ));
        std::fs::create_dir_all(folder)?;
        Ok(Self { file: File::create_new(&path)?, path })
    }

    /// A file's first record.
    pub(crate) fn write_version(&mut self) -> Result<()> {
        self.event(0, EVENT_VERSION, "brain.Event:2")
    }

    /// A point on a curve.
    pub fn scalar(&mut self, tag: &str, step: u64, value: f64) -> Result<()> {
        self.summary(tag, step, message().float(VALUE_NUMBER, value as f32))
    }

    /// How the finite elements of a tensor are spread.
    pub fn histogram(&mut self, tag: &str, step: u64, values: &Tensor) -> Result<()> {
        let values = values.cast(DType::F32).to_vec::<f32>()?;
        let finite = || values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value));
        let (low, high) = (finite().reduce(f64::min).unwrap_or(0.0), finite().reduce(f64::max).unwrap_or(0.0));
        let (width, mut counts) = ((high - low) / BUCKETS as f64, [0.0; BUCKETS]);
        finite().for_each(|value| counts[(((value - low) / width) as usize).min(BUCKETS - 1)] += 1.0);
        let statistics = [low, high, counts.iter().sum(), finite().sum(), finite().map(|value| value * value).sum()];
        let (limit, count) = (6, 7);
        let buckets = (1..)
            .zip(counts)
            .flat_map(|(number, in_bucket)| [(limit, low + width * f64::from(number)), (count, in_bucket)]);
        let histogram = (1..)
            .zip(statistics)
            .chain(buckets)
            .fold(message(), |histogram, (field, value)| histogram.double(field, value));
        self.summary(tag, step, message().bytes(VALUE_HISTOGRAM, histogram))
    }

    /// An image of `[channels, height, width]`, with 1, 3 or 4 channels: floats from 0 to 1, or integers from 0 to 255.
    pub fn image(&mut self, tag: &str, step: u64, pixels: &Tensor) -> Result<()> {
        let (colours, [channels, height, width]) = match *pixels.shape()? {
            [1, height @ (1..), width @ (1..)] => (ExtendedColorType::L8, [1, height, width]),
            [3, height @ (1..), width @ (1..)] => (ExtendedColorType::Rgb8, [3, height, width]),
            [4, height @ (1..), width @ (1..)] => (ExtendedColorType::Rgba8, [4, height, width]),
            ref shape => {
                return Err(Error::invalid(format!("image {tag:?} has shape {shape:?}"))
                    .with_help("give [channels, height, width], with 1, 3 or 4 channels"));
            }
        };
        let levels = pixels.cast(DType::F32) * if pixels.dtype()?.is_float() { 255 } else { 1 };
        let (bytes, mut png) =
            (levels.round().cast(DType::U8).permute(&[1, 2, 0]).to_vec::<u8>()?, Cursor::new(Vec::new()));
        image::write_buffer_with_format(&mut png, &bytes, width as u32, height as u32, colours, ImageFormat::Png)
            .map_err(|cause| Error::invalid(format!("image {tag:?}: {cause}")))?;
        let image =
            message().int(1, height as i64).int(2, width as i64).int(3, channels as i64).bytes(4, png.get_ref());
        self.summary(tag, step, message().bytes(VALUE_IMAGE, image))
    }

    /// A text, which is shown as it is and not as Markdown.
    pub fn text(&mut self, tag: &str, step: u64, text: &str) -> Result<()> {
        let (dtype, string, shape, strings) = (1, 7, 2, 8);
        let code: String = text.replace("\r\n", "\n").split(['\n', '\r']).map(|line| format!("    {line}\n")).collect();
        let (tensor, plugin) = (
            message().int(dtype, string).bytes(shape, message()).bytes(strings, code),
            message().bytes(1, message().bytes(1, "text")),
        );
        self.summary(tag, step, message().bytes(VALUE_TENSOR, tensor).bytes(VALUE_METADATA, plugin))
    }

    /// Has TensorBoard drop what an earlier run logged from `step` on.
    pub(crate) fn restart_at(&mut self, step: u64) -> Result<()> {
        self.event(step, EVENT_SESSION, message().int(1, 1))
    }

    /// `inputs` are the names of the first inputs.
    pub(crate) fn graph(&mut self, graph: &Graph, inputs: &[&str]) -> Result<()> {
        self.event(0, EVENT_GRAPH, graph::encode(graph, inputs))
    }

    /// The first few of a batch, if it is of images. They are stretched to the whole range of brightness.
    pub(crate) fn examples(&mut self, batch: &Tensor, step: u64) -> Result<()> {
        let (images, count) = match *batch.shape()? {
            [count, 1 | 3, (4..), (4..)] => (batch.cast(DType::F32), count),
            [count, (4..), (4..), 1 | 3] => (batch.cast(DType::F32).permute(&[0, 3, 1, 2]), count),
            _ => return Ok(()),
        };
        let above = &images - images.min(&[0, 1, 2, 3]);
        let stretched = (&above / above.max(&[0, 1, 2, 3])).eval()?;
        (0..count.min(EXAMPLES))
            .try_for_each(|at| self.image(&format!("examples/{at}"), step, &stretched.slice(0, at..=at).squeeze(0)))
    }

    fn summary(&mut self, tag: &str, step: u64, value: Writer) -> Result<()> {
        self.event(step, EVENT_SUMMARY, message().bytes(1, value.bytes(VALUE_TAG, tag)))
    }

    fn event(&mut self, step: u64, field: u64, content: impl AsRef<[u8]>) -> Result<()> {
        let event =
            message().double(EVENT_TIME, now().as_secs_f64()).int(EVENT_STEP, step as i64).bytes(field, content).0;
        let sum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
        let len = (event.len() as u64).to_le_bytes();
        self.file
            .write_all(&[&len[..], &sum(&len), &event, &sum(&event)].concat())
            .map_err(|cause| io_error("write", &self.path, &cause))
    }
}
