//! Tells a file's format by its first bytes.

/// The format's own limit.
const MAX_SAFETENSORS_HEADER: u64 = 100_000_000;

pub const GGUF_MAGIC: &[u8] = b"GGUF";
pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";

pub fn is_npy(bytes: &[u8]) -> bool {
    bytes.starts_with(NPY_MAGIC)
}

pub fn is_zip(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

/// `torch.save` writes a zip archive that opens with a pickle.
pub fn is_pytorch(bytes: &[u8]) -> bool {
    let [b'P', b'K', 3, 4, ..] = bytes else { return false };
    let Some(&[low, high]) = bytes.get(26..28) else { return false };
    bytes.get(30..30 + usize::from(u16::from_le_bytes([low, high]))).is_some_and(|name| name.ends_with(b"/data.pkl"))
}

pub fn is_safetensors(bytes: &[u8]) -> bool {
    matches!(bytes.split_first_chunk(), Some((&len, [b'{', ..])) if u64::from_le_bytes(len) <= MAX_SAFETENSORS_HEADER)
}
