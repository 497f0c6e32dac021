//! Tensor files, against bytes laid out by hand from each format's description.

use std::fs;
use std::io::{Cursor, Write};

use tensorweft_formats::{read_file, tensors};
use tensorweft_graph::{Array, Bytes, DType, ErrorKind, Result, Scalar};
use zip::CompressionMethod;

fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let len = (header.len() as u32).to_le_bytes();
    [&b"\x93NUMPY"[..], &[version, 0], &len[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}

fn npz(name: &str, content: &[u8], method: CompressionMethod, zip64: bool) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(method).large_file(zip64);
    archive.start_file(name, options).unwrap();
    archive.write_all(content).unwrap();
    archive.finish().unwrap().into_inner()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Each array as its name, type and values.
fn decode(file: &[u8]) -> Result<String> {
    let arrays = tensors::decode("file", Bytes::new(file.to_vec()))?;
    let show = |(name, array): &(Option<String>, Array)| {
        format!("{} {} {array:?}", name.as_deref().unwrap_or("-"), array.ty())
    };
    Ok(arrays.iter().map(show).collect::<Vec<_>>().join("; "))
}

#[test]
fn npy_in_every_layout() {
    let cases = [
        (npy(1, "'<i2'", "False", "(2,)", &[1, 0, 0xfe, 0xff]), "- i16[2] [1, -2]"),
        (npy(2, "'>i2'", "False", "(2L,)", &[0, 1, 0xff, 0xfe]), "- i16[2] [1, -2]"),
        (npy(3, "'|u1'", "True", "(2, 3)", &[1, 4, 2, 5, 3, 6]), "- u8[2, 3] [1, 2, 3, 4, 5, 6]"),
        (npy(1, "'>f4'", "False", "()", &[0x3f, 0xc0, 0, 0]), "- f32[] 1.5"),
        (npy(1, "'<f8'", "True", "(0, 3)", &[]), "- f64[0, 3] []"),
    ];
    for (file, expected) in cases {
        assert_eq!(decode(&file).unwrap(), expected);
    }
    let bools = tensors::decode("file", Bytes::new(npy(1, "'|b1'", "False", "(3,)", &[0, 1, 7]))).unwrap();
    assert_eq!(**bools[0].1.bytes(), [0, 1, 1]);
}

#[test]
fn dtypes_that_are_not_numbers_are_named() {
    for (descr, what) in
        [("'|O'", "objects"), ("'<U3'", "strings"), ("'<c8'", "complex"), ("[('a', '<f4')]", "records")]
    {
        let error = decode(&npy(1, descr, "False", "(1,)", &[0; 12])).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.message().contains(what), "{error}");
    }
}

#[test]
fn declared_sizes_are_not_trusted() {
    for shape in ["(1000000000000,)", "(4294967296, 4294967296)", "(-1,)", "(99999999999999999999999,)"] {
        assert_eq!(decode(&npy(1, "'>f8'", "True", shape, &[0; 8])).unwrap_err().kind(), ErrorKind::InvalidFile);
    }
}

#[test]
fn npz_stored_or_deflated() {
    let entry = npy(1, "'|u1'", "False", "(2,)", &[3, 4]);
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        for zip64 in [false, true] {
            assert_eq!(decode(&npz("a/b.npy", &entry, method, zip64)).unwrap(), "a/b u8[2] [3, 4]");
        }
    }
    let mut corrupt = npz("a.npy", &entry, CompressionMethod::Stored, false);
    let start = corrupt.windows(entry.len()).position(|window| window == entry).unwrap();
    corrupt[start + entry.len() - 1] ^= 1;
    assert_eq!(decode(&corrupt).unwrap_err().kind(), ErrorKind::InvalidFile);
    let torch = decode(&npz("archive/data.pkl", b"\x80\x02", CompressionMethod::Stored, false)).unwrap_err();
    assert!(torch.message().contains("PyTorch"), "{torch}");
}

const TWO_TENSORS: &str = r#"{"a":{"dtype":"BF16","shape":[],"data_offsets":[2,4]},"__metadata__":{"k":"v"},
    "z":{"dtype":"I8","shape":[2,1],"data_offsets":[0,2]}}"#;

#[test]
fn safetensors_in_the_order_of_their_data() {
    assert_eq!(decode(&safetensors(TWO_TENSORS, &[1, 0xff, 0xc0, 0x3f])).unwrap(), "z i8[2, 1] [1, -1]; a bf16[] 1.5");
}

#[test]
fn every_truncation_is_refused() {
    let array = npy(1, "'<i2'", "False", "(2,)", &[0; 4]);
    for file in [npz("a.npy", &array, CompressionMethod::Deflated, false), array, safetensors(TWO_TENSORS, &[0; 4])] {
        for len in 0..file.len() {
            let error = decode(&file[..len]).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidFile && error.help().is_some(), "{len}: {error}");
        }
    }
}

#[test]
fn written_files_read_back() {
    let folder = tempfile::tempdir().unwrap();
    for &dtype in DType::ALL {
        for shape in [&[][..], &[3], &[2, 0], &[2, 3]] {
            let values = (0..shape.iter().product::<usize>() as i64).map(Scalar::from);
            let arrays = [("/a/b:0".to_owned(), Array::from_scalars(dtype, shape, values).unwrap())];
            for (file, name) in [("t.NPZ", Some("/a/b:0")), ("t.safetensors", Some("/a/b:0")), ("t.npy", None)] {
                let path = folder.path().join(file);
                let written = tensors::write(&path, &arrays);
                if dtype == DType::BF16 && file != "t.safetensors" {
                    assert_eq!(written.unwrap_err().help(), Some("write .safetensors"));
                    continue;
                }
                written.unwrap();
                assert_eq!(tensors::read(&path).unwrap(), [(name.map(String::from), arrays[0].1.clone())]);
            }
        }
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn a_written_npy_is_aligned_and_has_ordinary_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let (path, plain) = (folder.path().join("t.npy"), folder.path().join("plain"));
    tensors::write(&path, &[("t".into(), Array::from_vec(vec![258u16], &[1]).unwrap())]).unwrap();
    let header = format!("{:117}\n", "{'descr': '<u2', 'fortran_order': False, 'shape': (1,), }");
    assert_eq!(fs::read(&path).unwrap(), [b"\x93NUMPY\x01\0\x76\0", header.as_bytes(), &[2, 1]].concat());
    fs::write(&plain, "").unwrap();
    assert_eq!(path.metadata().unwrap().permissions(), plain.metadata().unwrap().permissions());
}

#[test]
fn a_refused_write_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("t.npy", ["a", "b"], "holds one array"),
        ("t.npz", ["a", "a"], "two arrays are named"),
        ("t.npz", ["a", "b\0"], "cannot hold the name"),
        ("t.safetensors", ["a", "__metadata__"], "reserves"),
        ("t.txt", ["a", "b"], "extension"),
    ];
    for (file, names, cause) in cases {
        let path = folder.path().join(file);
        fs::write(&path, "old").unwrap();
        let error = tensors::write(&path, &names.map(|name| (name.into(), Array::scalar(DType::U8, 1)))).unwrap_err();
        assert!(error.message().contains(file) && error.message().contains(cause), "{error}");
        assert_eq!(fs::read(&path).unwrap(), b"old");
    }
}

#[test]
fn empty_missing_and_folder_paths() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    for unreadable in [&path, folder.path()] {
        let error = read_file(unreadable).err().unwrap();
        assert!(error.kind() == ErrorKind::Io && error.help().is_some(), "{error}");
    }
    fs::write(&path, "").unwrap();
    assert!(read_file(&path).unwrap().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_is_read_to_its_end() {
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"piped").unwrap();
    drop(writer);
    assert_eq!(&*read_file(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()).unwrap(), b"piped");
}

#[cfg(target_os = "linux")]
#[test]
fn released_pages_leave_memory_and_stay_readable_without_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, content) = (folder.path().join("weights"), vec![7u8; 4 << 20]);
    fs::write(&path, &content).unwrap();
    let bytes = read_file(&path).unwrap();
    fs::write(&path, "").unwrap();
    let resident_kib = || -> usize {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let mapping = maps.split_once(&format!("{:x}-", bytes.as_ptr().addr())).unwrap().1;
        mapping.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(*bytes == content);
    assert_eq!(resident_kib(), 4096);
    bytes.slice(1..content.len() - 1).unwrap().release();
    assert!(resident_kib() <= 128);
    assert!(*bytes == content);
}

#[cfg(unix)]
#[test]
fn a_write_follows_a_link_and_a_read_outlives_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file.npy", "link.npy"].map(|name| folder.path().join(name));
    std::fs::write(&file, "old").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    let array = Array::from_vec(vec![7u8; 10_000], &[10_000]).unwrap();
    tensorweft_formats::tensors::write(&link, &[("x".into(), array.clone())]).unwrap();
    let read = tensorweft_formats::tensors::read(&file).unwrap();
    std::fs::write(&file, "").unwrap();
    assert!(link.is_symlink() && read[0].1.same_content(&array));
}
