//! NumPy's `.npy`: a magic string, a Python dict that describes the array, and the elements.

use tensorweft_graph::{Array, Bytes, DType, Error, Graph, Result, element_count, ensure_room, reference};

use crate::diagnose::damaged;
use crate::magic::NPY_MAGIC;
use crate::stored::stored_array;

/// NumPy's kind and size, such as `f4`.
pub fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        _ if dtype == DType::BF16 || dtype.is_storage() => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

pub fn decode(bytes: &Bytes) -> Result<Array> {
    let (text, data) = split(bytes)?;
    let Header { dtype, big_endian, fortran_order, mut shape } = Header::parse(&text)?;
    let count = element_count(&shape).map_err(|error| damaged(error.message()))?;
    let mut data = data.slice(0..count.saturating_mul(dtype.size())).ok_or_else(|| {
        damaged(format!("the data is cut off: {} bytes cannot hold {dtype} values of shape {shape:?}", data.len()))
    })?;
    if big_endian {
        ensure_room(data.len())?;
        let mut swapped = data.to_vec();
        swapped.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        data = Bytes::new(swapped);
    }
    if !fortran_order {
        return stored_array(dtype, shape, data);
    }
    shape.reverse();
    let reversed = stored_array(dtype, shape, data)?;
    let order: Vec<usize> = (0..reversed.shape().len()).rev().collect();
    let mut graph = Graph::new();
    let stored = graph.constant(reversed);
    graph.outputs = vec![graph.permute(stored, &order)?];
    Ok(reference::evaluate(&graph, &[])?.remove(0))
}

/// The header's text and what follows it.
fn split(bytes: &Bytes) -> Result<(String, Bytes)> {
    let cut_off = || damaged("the npy header is cut off");
    let (start, len): (usize, usize) =
        match *bytes.strip_prefix(NPY_MAGIC).ok_or_else(|| damaged("not an npy array"))? {
            [1, 0, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
            [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            [major, minor, _, _, _, _, ..] => {
                return Err(Error::unsupported(format!("npy version {major}.{minor} is not supported"))
                    .with_help("save the array in version 1.0, 2.0 or 3.0"));
            }
            _ => return Err(cut_off()),
        };
    let end = start.saturating_add(len);
    let data = bytes.slice(end..bytes.len()).ok_or_else(cut_off)?;
    Ok((String::from_utf8_lossy(&bytes[start..end]).into_owned(), data))
}

struct Header {
    dtype: DType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn parse(text: &str) -> Result<Self> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let malformed = |key: &str| damaged(format!("the npy header has no valid {key:?}"));
        let entry = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let enclosed = |key: &str, open: char, close: char| Some(entry(key)?.strip_prefix(open)?.split_once(close)?.0);

        if entry("descr").is_some_and(|descr| descr.starts_with('[')) {
            return Err(refused("records"));
        }
        let descr = enclosed("descr", '\'', '\'').ok_or_else(|| malformed("descr"))?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let dtype = DType::ALL.iter().copied().find(|&dtype| type_code(dtype).is_some_and(|known| known == code));
        let dtype = dtype.ok_or_else(|| match code.chars().next() {
            Some('O') => refused("Python objects"),
            Some('U' | 'S') => refused("strings"),
            Some('c') => refused("complex numbers"),
            _ => refused(&format!("dtype {descr:?}")),
        })?;
        let fortran_order = match entry("fortran_order") {
            Some(value) if value.starts_with("True") => true,
            Some(value) if value.starts_with("False") => false,
            _ => return Err(malformed("fortran_order")),
        };
        // Python 2 wrote an L after long integers.
        let sizes =
            |tuple: &str| tuple.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok()).collect();
        let shape = enclosed("shape", '(', ')').and_then(sizes).ok_or_else(|| malformed("shape"))?;
        Ok(Self { dtype, big_endian: descr.starts_with('>'), fortran_order, shape })
    }
}

fn refused(content: &str) -> Error {
    Error::unsupported(format!("arrays of {content} are not supported"))
        .with_help("save an array of bools, integers or floats, such as array.astype(numpy.float32)")
}

/// Everything that precedes the elements, or `None` if NumPy lacks the dtype.
#[cfg(not(target_family = "wasm"))]
pub fn header(array: &Array) -> Option<Vec<u8>> {
    let order = if array.dtype().size() == 1 { '|' } else { '<' };
    let sizes: String = array.shape().iter().map(|size| format!("{size},")).collect();
    let dict =
        format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({sizes}), }}", type_code(array.dtype())?);
    // The elements start at a multiple of 64 bytes, after 10 bytes of preamble, the dict and a newline.
    let width = (dict.len() + 11).next_multiple_of(64) - 11;
    let text = format!("{dict:width$}\n");
    Some([NPY_MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())
}
