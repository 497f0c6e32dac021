//! GGUF, llama.cpp's file: metadata, a directory of tensors, and their bytes. A model may be split over several.

mod header;
mod metadata;

use std::collections::BTreeMap;

use tensorweft_graph::{Array, BlockFormat, Bytes, DType, Error, Result};

use self::header::{Entry, Header};
pub use self::metadata::{List, Metadatum};
use crate::diagnose::{FETCH_AGAIN, damaged};
use crate::magic::GGUF_MAGIC;
use crate::stored::stored_array;

const DEFAULT_ALIGNMENT: u64 = 32;

/// ggml's types that are read, by their numbers.
const FLOATS: [(u32, DType); 3] = [(0, DType::F32), (1, DType::F16), (30, DType::BF16)];
const BLOCKS: [(u32, BlockFormat); 12] = [
    (2, BlockFormat::Q4_0),
    (3, BlockFormat::Q4_1),
    (6, BlockFormat::Q5_0),
    (7, BlockFormat::Q5_1),
    (8, BlockFormat::Q8_0),
    (10, BlockFormat::Q2K),
    (11, BlockFormat::Q3K),
    (12, BlockFormat::Q4K),
    (13, BlockFormat::Q5K),
    (14, BlockFormat::Q6K),
    (20, BlockFormat::Iq4Nl),
    (23, BlockFormat::Iq4Xs),
];
/// Those that are not, and that models have.
const OTHER_TYPES: [(u32, &str); 10] = [
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
];

/// A tensor as a file has it. With a `format`, the array's last axis is the bytes of a row's blocks.
#[derive(Clone)]
pub struct StoredTensor {
    pub array: Array,
    pub format: Option<BlockFormat>,
}

pub struct Gguf {
    pub metadata: BTreeMap<String, Metadatum>,
    pub tensors: BTreeMap<String, StoredTensor>,
}

pub fn is_gguf(bytes: &Bytes) -> bool {
    *bytes.peek(0, GGUF_MAGIC.len()) == *GGUF_MAGIC
}

/// The stem, the number from 1 and the count of a name such as `model-00002-of-00003.gguf`.
pub fn split_name(file: &str) -> Option<(&str, u64, u64)> {
    let (front, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = front.rsplit_once('-')?;
    let parse = |digits: &str| digits.parse().ok().filter(|_| digits.len() == 5);
    Some((stem, parse(number)?, parse(count)?))
}

impl Gguf {
    /// `file_name` is without its folder. `beside` gives the other parts of a split model, by theirs.
    pub fn read(file_name: &str, bytes: &Bytes, beside: &dyn Fn(&str) -> Result<Bytes>) -> Result<Self> {
        let given = Self::read_part(bytes)?;
        let (place, count) = given.place();
        if count <= 1 {
            return Ok(given);
        }
        let Some((stem, ..)) = split_name(file_name) else {
            return Err(Error::invalid(format!("it is part {} of {count}, and its name does not say so", place + 1))
                .with_help(format!("keep the parts in one folder, named as in model-00001-of-{count:05}.gguf")));
        };
        let mut given = Some(given);
        let mut whole = Self { metadata: BTreeMap::new(), tensors: BTreeMap::new() };
        for number in 0..count {
            let name = format!("{stem}-{:05}-of-{count:05}.gguf", number + 1);
            let part = match given.take_if(|_| number == place) {
                Some(given) => given,
                None => Self::read_part(&beside(&name)?).map_err(|error| error.at(&name))?,
            };
            if part.place() != (number, count) || part.tensors.keys().any(|name| whole.tensors.contains_key(name)) {
                return Err(damaged(format!("{name} is not part {} of this model", number + 1)).with_help(FETCH_AGAIN));
            }
            whole.tensors.extend(part.tensors);
            if number == 0 {
                whole.metadata = part.metadata;
            }
        }
        match whole.whole_number("split.tensors.count") {
            Some(stated) if stated != whole.tensors.len() as u64 => {
                let message = format!("its parts have {} tensors of {stated}", whole.tensors.len());
                Err(damaged(message).with_help(FETCH_AGAIN))
            }
            _ => Ok(whole),
        }
    }

    fn whole_number(&self, key: &str) -> Option<u64> {
        self.metadata.get(key)?.as_whole()
    }

    /// Its number from 0 among the parts, and their count.
    fn place(&self) -> (u64, u64) {
        (self.whole_number("split.no").unwrap_or(0), self.whole_number("split.count").unwrap_or(1))
    }

    fn read_part(bytes: &Bytes) -> Result<Self> {
        let Header { metadata, entries, len } = Header::read(bytes)?;
        let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Metadatum::as_whole);
        let alignment = alignment.filter(|&alignment| alignment.is_power_of_two() && alignment <= u32::MAX.into());
        let alignment = alignment.ok_or_else(|| header::damage("general.alignment is no power of two"))?;
        let start = (len as u64).next_multiple_of(alignment);
        let mut tensors = BTreeMap::new();
        for entry in entries {
            let tensor = tensor(&entry, bytes, start, alignment);
            let tensor = tensor.map_err(|error| error.at(format_args!("tensor {:?}", entry.name)))?;
            if tensors.insert(entry.name.clone(), tensor).is_some() {
                return Err(header::damage(format!("it has two tensors named {:?}", entry.name)));
            }
        }
        Ok(Self { metadata, tensors })
    }
}

/// `start` is where the file's tensors begin.
fn tensor(entry: &Entry, bytes: &Bytes, start: u64, alignment: u64) -> Result<StoredTensor> {
    let float = FLOATS.iter().find(|(number, _)| *number == entry.kind).map(|&(_, dtype)| dtype);
    let format = BLOCKS.iter().find(|(number, _)| *number == entry.kind).map(|&(_, format)| format);
    if float.is_none() && format.is_none() {
        let known = OTHER_TYPES.iter().find(|(number, _)| *number == entry.kind);
        let name = known.map_or(format!("number {}", entry.kind), |(_, name)| (*name).into());
        return Err(Error::unsupported(format!("its format, {name}, is not implemented"))
            .with_help("use a file in F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, IQ4_NL or IQ4_XS"));
    }
    let oversized = || header::oversized(format!("it has the sizes {:?}", entry.sizes));
    // GGUF lists the innermost axis first.
    let shape = entry.sizes.iter().rev().map(|&size| usize::try_from(size).map_err(|_| oversized()));
    let mut shape = shape.collect::<Result<Vec<_>>>()?;
    if let Some(format) = format {
        let last = shape.last_mut().ok_or_else(|| header::damage("it is a single number, in blocks"))?;
        *last = format.row_bytes(*last).ok_or_else(|| header::damage(format!("a row of {last} is no whole blocks")))?;
    }
    let dtype = float.unwrap_or(DType::U8);
    let len = shape.iter().try_fold(dtype.size() as u64, |len, &size| len.checked_mul(size as u64));
    let first = start.checked_add(entry.offset).ok_or_else(oversized)?;
    let end = len.and_then(|len| first.checked_add(len)).filter(|&end| end < 1 << 48).ok_or_else(oversized)?;
    if !entry.offset.is_multiple_of(alignment) {
        return Err(header::damage(format!("its offset is no multiple of {alignment}")));
    }
    if end > bytes.len() as u64 {
        return Err(header::cut_off(bytes.len(), end));
    }
    let data = bytes.slice(first as usize..end as usize).expect("it lies inside");
    Ok(StoredTensor { array: stored_array(dtype, shape, data)?, format })
}
