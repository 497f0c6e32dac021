//! The groups, arrays and texts of an HDF5 file. An array that is stored whole stays a slice of the file.

use std::fmt::Display;

use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};
use tensorweft_graph::{Array, Bytes, DType, Error, Result, element_count};

use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::stored::stored_array;
use crate::tensorflow::call::unsupported;

/// Links and lists can name one group or array any number of times, so each visit counts as unpacking this many bytes.
const VISIT_BYTES: u64 = 1 << 14;
const MAX_PATH: usize = 1 << 12;

pub struct File {
    bytes: Bytes,
    file: Hdf5File,
    growth: Growth,
}

struct Shared(Bytes);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn unreadable(cause: impl Display) -> Error {
    damaged(format!("its HDF5 is not valid: {cause}"))
}

/// An attribute of one text or several. A long list is split among `name0`, `name1` and so on.
pub fn texts(group: &Group, name: &str) -> Result<Vec<String>> {
    let (attributes, mut texts) = (group.attributes().map_err(unreadable)?, Vec::new());
    let find = |name: String| attributes.iter().find(|attribute| attribute.name == name);
    for part in find(name.to_owned()).into_iter().chain((0..).map_while(|number| find(format!("{name}{number}")))) {
        // An empty list has the dtype of floats.
        if !part.shape.contains(&0) {
            texts.extend(part.read_strings().map_err(unreadable)?);
        }
    }
    Ok(texts)
}

impl File {
    pub fn open(bytes: &Bytes) -> Result<Self> {
        let file = Hdf5File::from_owner(Shared(bytes.clone()), OpenOptions::default()).map_err(unreadable)?;
        Ok(Self { bytes: bytes.clone(), file, growth: Growth::of(bytes.len()) })
    }

    pub fn root(&self) -> Result<Group> {
        self.file.root_group().map_err(unreadable)
    }

    /// The array at `path` from `group`.
    pub fn array_at(&self, group: &Group, path: &str) -> Result<Array> {
        self.growth.take(VISIT_BYTES)?;
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut inner = None;
        for folder in folders.split('/').filter(|folder| !folder.is_empty()) {
            inner = Some(inner.as_ref().unwrap_or(group).group(folder).map_err(unreadable)?);
        }
        self.array(&inner.as_ref().unwrap_or(group).dataset(name).map_err(unreadable)?)
    }

    /// Every array whose path `wanted` accepts, as it does those of the groups that lead to it.
    pub fn arrays(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, Array)>> {
        let (mut arrays, mut pending) = (Vec::new(), vec![(String::new(), self.root()?)]);
        while let Some((prefix, group)) = pending.pop() {
            let ((groups, datasets), path) =
                (group.members().map_err(unreadable)?, |name: &str| format!("{prefix}{name}"));
            self.growth.take(VISIT_BYTES * (groups.len() + datasets.len()) as u64)?;
            for dataset in datasets.iter().filter(|dataset| wanted(&path(dataset.name()))) {
                let path = path(dataset.name());
                arrays.push((path.clone(), self.array(dataset).map_err(|error| error.at(path))?));
            }
            if prefix.len() > MAX_PATH {
                return Err(unreadable("its groups do not end"));
            }
            pending.extend(
                groups.into_iter().map(|child| (path(child.name()) + "/", child)).filter(|(path, _)| wanted(path)),
            );
        }
        Ok(arrays)
    }

    fn array(&self, dataset: &Dataset) -> Result<Array> {
        let (dtype, order) = match *dataset.dtype() {
            Datatype::FloatingPoint { size: 2, byte_order } => (DType::F16, byte_order),
            Datatype::FloatingPoint { size: 4, byte_order } => (DType::F32, byte_order),
            Datatype::FloatingPoint { size: 8, byte_order } => (DType::F64, byte_order),
            Datatype::FixedPoint { size: 1, byte_order, .. } => (DType::I8, byte_order),
            Datatype::FixedPoint { size: 4, byte_order, .. } => (DType::I32, byte_order),
            Datatype::FixedPoint { size: 8, byte_order, .. } => (DType::I64, byte_order),
            // Keras keeps bfloat16 as opaque pairs of bytes, and says so in an attribute.
            _ if dataset
                .attribute("dtype")
                .and_then(|attribute| attribute.read_string())
                .is_ok_and(|name| name == "bfloat16") =>
            {
                (DType::BF16, ByteOrder::LittleEndian)
            }
            _ => {
                return unsupported("a weight is not of numbers, as a vocabulary is not")
                    .map_err(|error| error.with_help("save the model without the layers that take strings"));
            }
        };
        let shape: Vec<usize> = dataset.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
        let len = element_count(&shape)?.saturating_mul(dtype.size());
        self.growth.take(len as u64)?;
        let header = self.file.get_or_parse_header(dataset.address()).map_err(unreadable)?;
        let in_place = header.messages.iter().find_map(|message| {
            let HdfMessage::DataLayout(storage) = message else { return None };
            let DataLayout::Contiguous { address, .. } = storage.layout else { return None };
            let start = usize::try_from(address).ok().filter(|_| order == ByteOrder::LittleEndian)?;
            self.bytes.slice(start..start.checked_add(len)?)
        });
        let bytes = in_place.map_or_else(|| dataset.read_native_bytes().map(Bytes::new).map_err(unreadable), Ok)?;
        stored_array(dtype, shape, bytes)
    }
}
