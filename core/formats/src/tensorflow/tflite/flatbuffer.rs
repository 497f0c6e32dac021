//! Reads FlatBuffers' tables, with every offset checked. Vectors stay slices of the file.

use tensorweft_graph::{Bytes, Error, Result};

use crate::diagnose::damaged;

/// Far more than any op has.
const MAX_OPTIONS: usize = 64;

pub trait Number: Copy + Default {
    const SIZE: usize;
    fn read(bytes: &[u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Number for $ty {
            const SIZE: usize = size_of::<Self>();
            fn read(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().copied().map(Self::from_le_bytes)
            }
        }
    )*};
}

numbers!(u8, i8, u16, i32, u32, i64, u64, f32);

fn outside() -> Error {
    damaged("it is cut off, or an offset in it is not valid")
}

fn read<T: Number>(file: &[u8], at: usize) -> Result<T> {
    file.get(at..).and_then(T::read).ok_or_else(outside)
}

/// Where the offset at `at` points.
fn follow(file: &[u8], at: usize) -> Result<usize> {
    at.checked_add(read::<u32>(file, at)? as usize).filter(|&to| to < file.len()).ok_or_else(outside)
}

/// Its fields go by their numbers. One that is left out is zero or empty, as are all of a table that is left out.
#[derive(Clone, Copy)]
pub struct Table<'f> {
    file: &'f Bytes,
    at: Option<usize>,
}

impl<'f> Table<'f> {
    pub fn root(file: &'f Bytes) -> Result<Self> {
        Ok(Self { file, at: Some(follow(file, 0)?) })
    }

    pub fn is_present(self) -> bool {
        self.at.is_some()
    }

    pub fn file_len(self) -> usize {
        self.file.len()
    }

    fn directory(self, at: usize) -> Result<usize> {
        usize::try_from(at as i64 - i64::from(read::<i32>(self.file, at)?)).map_err(|_| outside())
    }

    /// The numbers of the fields that it has. A writer may spell out a default, so this leaves out those that are zero.
    pub fn set_fields(self) -> Result<Vec<usize>> {
        let Some(at) = self.at else { return Ok(Vec::new()) };
        let directory = self.directory(at)?;
        let count = usize::from(read::<u16>(self.file, directory)?).saturating_sub(4) / 2;
        if count > MAX_OPTIONS {
            return Err(outside());
        }
        let table_end = at + usize::from(read::<u16>(self.file, directory + 2)?);
        let starts = (0..count).map(|number| self.field(number)).collect::<Result<Vec<_>>>()?;
        let is_set = |start: usize| {
            let next = starts.iter().flatten().copied().filter(|&other| other > start).min();
            let end = next.unwrap_or(table_end).clamp(start + 1, start + size_of::<u64>());
            self.file.get(start..end).is_none_or(|bytes| bytes.iter().any(|&byte| byte != 0))
        };
        Ok((0..count).filter(|&number| starts[number].is_some_and(is_set)).collect())
    }

    fn field(self, number: usize) -> Result<Option<usize>> {
        let Some(at) = self.at else { return Ok(None) };
        let directory = self.directory(at)?;
        // The directory opens with its own size and the table's.
        let entry = 4 + 2 * number;
        if entry >= read::<u16>(self.file, directory)?.into() {
            return Ok(None);
        }
        Ok(Some(usize::from(read::<u16>(self.file, directory + entry)?)).filter(|&offset| offset > 0).map(|to| at + to))
    }

    pub fn number_or<T: Number>(self, field: usize, default: T) -> Result<T> {
        self.field(field)?.map_or(Ok(default), |at| read(self.file, at))
    }

    pub fn number<T: Number>(self, field: usize) -> Result<T> {
        self.number_or(field, T::default())
    }

    pub fn int(self, field: usize) -> Result<i64> {
        self.number::<i32>(field).map(i64::from)
    }

    /// An enum or a bool.
    pub fn byte(self, field: usize) -> Result<u8> {
        self.number(field)
    }

    pub fn table(self, field: usize) -> Result<Self> {
        Ok(Self { at: self.field(field)?.map(|at| follow(self.file, at)).transpose()?, ..self })
    }

    fn vector(self, field: usize, element_size: usize) -> Result<std::ops::Range<usize>> {
        let Some(at) = self.table(field)?.at else { return Ok(0..0) };
        let end = (read::<u32>(self.file, at)? as usize).saturating_mul(element_size).saturating_add(at + 4);
        if end <= self.file.len() { Ok(at + 4..end) } else { Err(outside()) }
    }

    pub fn bytes(self, field: usize) -> Result<Bytes> {
        self.file.slice(self.vector(field, 1)?).ok_or_else(outside)
    }

    pub fn text(self, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?).into_owned())
    }

    pub fn numbers<T: Number>(self, field: usize) -> Result<Vec<T>> {
        self.vector(field, T::SIZE)?.step_by(T::SIZE).map(|at| read(self.file, at)).collect()
    }

    pub fn tables(self, field: usize) -> Result<Vec<Self>> {
        self.vector(field, 4)?.step_by(4).map(|at| Ok(Self { at: Some(follow(self.file, at)?), ..self })).collect()
    }
}

/// The entry of a list that a number in the file names.
pub fn entry<'l, T>(list: &'l [T], index: impl Into<i64>, what: &str) -> Result<&'l T> {
    let index = index.into();
    let found = usize::try_from(index).ok().and_then(|index| list.get(index));
    found.ok_or_else(|| damaged(format!("there is no {what} {index} among {}", list.len())))
}
