//! Data sets in IDX files and in folders of images.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::thread;

use image::ImageFormat;
use tensorweft_formats::image::{Filter, Pixels, check_size};
use tensorweft_formats::tensors::idx;
use tensorweft_formats::{io_error, read_file};
use tensorweft_graph::{Array, DType, Error, Result};

use super::{Column, Dataset, converted, picked};
use crate::checksum::{CHUNK_BYTES, Checksum};

impl Dataset {
    /// Reads a pair of IDX files, gzipped or not, as MNIST comes. Bytes become f32 from 0 to 1, and images of
    /// `[height, width]` get a channel axis before those.
    ///
    /// # Errors
    /// If a file cannot be read or is damaged, or their numbers of examples differ.
    pub fn from_idx(inputs: impl AsRef<Path>, labels: impl AsRef<Path>) -> Result<Self> {
        let [inputs, labels] =
            [inputs.as_ref(), labels.as_ref()].map(|path| idx::decode(&path.display().to_string(), &read_file(path)?));
        let mut inputs = inputs?;
        if let [count, height, width] = *inputs.shape() {
            inputs = inputs.reshaped(&[count, 1, height, width])?;
        }
        Self::of(vec![inputs], vec![labels?], |array| {
            if array.dtype() == DType::U8 { Column::Pixels(array) } else { Column::Plain(array) }
        })
    }

    /// The PNG and JPEG files in the folders of `root`, one folder a class, in the order of their names. Each image is read
    /// when its batch is, scaled to cover `[height, width]` and cropped in the middle: f32 RGB from 0 to 1, channels first.
    ///
    /// # Errors
    /// If a folder cannot be listed, or a class has no such images.
    pub fn from_image_folder(root: impl AsRef<Path>, size: [u32; 2]) -> Result<Self> {
        check_size(size)?;
        let (root, mut paths, mut labels, mut classes) = (root.as_ref(), Vec::new(), Vec::new(), Vec::new());
        let empty = |folder: &Path, what: &str| {
            Error::invalid(format!("{} holds no {what}", folder.display()))
                .with_help("make a folder for each class, with its .png or .jpg files in it")
        };
        for folder in entries(root)?.into_iter().filter(|path| path.is_dir()) {
            let before = paths.len();
            paths.extend(
                entries(&folder)?
                    .into_iter()
                    .filter(|path| matches!(ImageFormat::from_path(path), Ok(ImageFormat::Png | ImageFormat::Jpeg))),
            );
            if paths.len() == before {
                return Err(empty(&folder, "images"));
            }
            labels.resize(paths.len(), classes.len() as i64);
            classes.push(folder.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
        if classes.is_empty() {
            return Err(empty(root, "folders"));
        }
        Ok(Self {
            targets: vec![Array::from_vec(labels, &[paths.len()])?],
            inputs: vec![Column::Images(paths.into(), size)],
            classes,
            maps: Vec::new(),
        })
    }

    /// The file of each example, for an image folder; else nothing.
    pub fn image_files(&self) -> &[PathBuf] {
        if let [Column::Images(paths, _)] = &self.inputs[..] { paths } else { &[] }
    }

    /// Images count by their names and lengths, since reading them all would take as long as an epoch.
    pub(crate) fn checksum(&self) -> Result<u64> {
        let mut checksum = Checksum::default();
        for column in &self.inputs {
            match column {
                Column::Plain(array) | Column::Pixels(array) => checksum.add_array(array),
                // As if it had been converted whole.
                Column::Cast(array, dtype) => {
                    checksum.add_type(*dtype, array.shape());
                    let rows_at_once = (CHUNK_BYTES / (array.bytes().len() / self.len()).max(1)).max(1);
                    for rows in Vec::from_iter(0..self.len()).chunks(rows_at_once) {
                        checksum.add(converted(picked(array, rows)?, *dtype)?.bytes());
                    }
                }
                Column::Images(paths, size) => {
                    checksum.add_sizes(&size.map(|side| side as usize));
                    for path in paths.iter() {
                        let metadata = path.metadata().map_err(|cause| io_error("read", path, &cause))?;
                        checksum.add(path.file_name().unwrap_or_default().as_encoded_bytes());
                        checksum.add(&metadata.len().to_le_bytes());
                    }
                }
            }
        }
        // By value, since `weft train` converts labels and the library does not.
        self.targets.iter().flat_map(Array::scalars).for_each(|target| checksum.add(&target.as_f64().to_le_bytes()));
        Ok(checksum.value())
    }
}

/// Sorted, and without what is hidden or an archiver's.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder
        .read_dir()
        .and_then(Iterator::collect::<std::io::Result<Vec<_>>>)
        .map_err(|cause| io_error("list", folder, &cause))?;
    let shown = listed
        .iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__MACOSX");
    let mut paths: Vec<PathBuf> = shown.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

pub(super) fn fractions(bytes: &[u8], shape: &[usize]) -> Result<Array> {
    Array::from_vec(bytes.iter().map(|&byte| f32::from(byte) / 255.0).collect(), shape)
}

pub(super) fn images(paths: &[&PathBuf], [height, width]: [u32; 2]) -> Result<Array> {
    let planes = |path: &&PathBuf| {
        let bytes = tensorweft_formats::copy_of_file(path)?;
        let image = Pixels::decode(&bytes).map_err(|error| error.at(path.display()))?;
        // Cropped first, so that a thin image is not scaled to a vast one.
        let [rows, columns] = image.size();
        let scale = (f64::from(columns) / f64::from(width)).min(f64::from(rows) / f64::from(height));
        let [down, across] = [(height, rows), (width, columns)]
            .map(|(side, most)| ((f64::from(side) * scale).round() as u32).clamp(1, most));
        let middle = image.crop([(rows - down) / 2, (columns - across) / 2], [down, across])?;
        Ok(middle.resize([height, width], Filter::Bilinear)?.planes(|_, level| level / 255.0))
    };
    let each = paths.len().div_ceil(thread::available_parallelism().map_or(1, NonZeroUsize::get)).max(1);
    let parts = thread::scope(|scope| {
        let workers: Vec<_> = paths
            .chunks(each)
            .map(|chunk| scope.spawn(move || chunk.iter().map(planes).collect::<Result<Vec<_>>>()))
            .collect();
        workers.into_iter().map(|worker| worker.join().expect("a decoder does not panic")).collect::<Result<Vec<_>>>()
    });
    Array::from_vec(parts?.concat().concat(), &[paths.len(), 3, height as usize, width as usize])
}
