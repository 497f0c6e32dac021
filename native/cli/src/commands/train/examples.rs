//! Texts and images as data sets, which are tokenised or resized as the model's side files say.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tensorweft::train::{Dataset, Loss};
use tensorweft::{Error, Head, Image, ImageProcessor, Model, Result, Tensor, read_file};

use super::labels::Labelled;
use crate::console::{counted, note};

/// Without test data, one example in so many is held out.
const HELD_OUT: usize = 10;
const TEST_FOLDERS: [&str; 4] = ["validation", "val", "valid", "test"];

/// A model with the head that the data needs, and that data.
pub struct Examples {
    pub model: Model,
    pub train: Dataset,
    pub test: Dataset,
    /// `None` for classes.
    pub loss: Option<Loss>,
}

/// Makes the inputs of the examples at some rows. It is also given their targets, and gives those to use.
pub type MakeBatch = Arc<dyn Fn(&[usize], Tensor) -> Result<(Vec<Tensor>, Tensor)> + Send + Sync>;

/// The examples to train on, and those to test on, which are the last `given_tests` if there are any. A checkpoint tells
/// other data by the `contents` of each example.
pub fn split(
    contents: &[Vec<u8>],
    given_tests: usize,
    seed: u64,
    targets_at: &dyn Fn(&[usize]) -> Result<Tensor>,
    make_batch: &MakeBatch,
) -> Result<[Dataset; 2]> {
    let mut rows: Vec<usize> = (0..contents.len()).collect();
    let mut tests = given_tests;
    if tests == 0 {
        if rows.len() < 2 {
            return Err(
                Error::invalid("there is one example, and none to test on").with_help("give more, or --test-data")
            );
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut rows);
        tests = rows.len().div_ceil(HELD_OUT);
        note(format_args!("there is no --test-data, so {} of {} are held out", tests, counted(rows.len(), "example")));
    }
    let dataset = |rows: &[usize]| {
        // FNV-1a, which is the same in every build.
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let key = |&row: &usize| [row as u64, contents[row].iter().fold(0xcbf2_9ce4_8422_2325, mix)];
        let keys = Tensor::from_vec(rows.iter().flat_map(key).collect(), &[rows.len(), 2])?;
        let make_batch = make_batch.clone();
        Ok(Dataset::new(&[&keys], &targets_at(rows)?)?.map(move |keys, targets| {
            let rows: Vec<usize> = keys[0].to_vec::<u64>()?.iter().step_by(2).map(|&row| row as usize).collect();
            make_batch(&rows, targets)
        }))
    };
    let (train, test) = rows.split_at(rows.len() - tests);
    dataset(train).and_then(|train| Ok([train, dataset(test)?]))
}

/// `root` has a folder for each class, or such folders within `train` and one of [`TEST_FOLDERS`].
pub fn of_images(model: &Model, root: &Path, test_root: Option<&Path>, seed: u64) -> Result<Examples> {
    let is_split = root.join("train").is_dir()
        && root.join("train").read_dir().into_iter().flatten().flatten().any(|entry| entry.path().is_dir());
    let beside = TEST_FOLDERS.iter().map(|name| root.join(name)).find(|folder| is_split && folder.is_dir());
    let files_in = |root: &Path| Dataset::from_image_folder(root, [1, 1]).map(|data| data.image_files().to_vec());
    let mut files = files_in(&if is_split { root.join("train") } else { root.into() })?;
    let tests = test_root.or(beside.as_deref()).map(files_in).transpose()?.unwrap_or_default();
    let given_tests = tests.len();
    files.extend(tests);

    let class_of =
        |file: &PathBuf| file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
    let labelled =
        Labelled::new(model, Head::ImageClassification, &files.iter().map(class_of).collect::<Vec<_>>(), seed)?;
    let [port] = &labelled.model.inputs()[..] else {
        return Err(Error::invalid(format!("{} does not take an image alone", model.name()))
            .with_help("give an image classifier"));
    };
    let processor = ImageProcessor::for_model(model, port)?;
    // Reading them all would take as long as an epoch.
    let summary = |file: &PathBuf| {
        format!("{:?} {}", file.file_name(), file.metadata().map_or(0, |found| found.len())).into_bytes()
    };
    let contents: Vec<Vec<u8>> = files.iter().map(summary).collect();
    let make_batch: MakeBatch = Arc::new(move |rows, targets| {
        let image =
            |&row: &usize| Image::decode(&read_file(&files[row])?).map_err(|error| error.at(files[row].display()));
        Ok((vec![processor.batch(rows.iter().map(image))?], targets))
    });
    let [train, test] = split(&contents, given_tests, seed, &|rows| labelled.targets_at(rows), &make_batch)?;
    Ok(Examples { model: labelled.model, train, test, loss: None })
}
