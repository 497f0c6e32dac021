//! The name of a model on the hub.

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// A file's name may hold an `@` too, which is told from a revision by these endings.
const MODEL_ENDINGS: [&str; 8] = [".onnx", ".tflite", ".keras", ".h5", ".pb", ".pbtxt", ".json", ".safetensors"];
pub const MAIN_BRANCH: &str = "main";

#[derive(Debug, PartialEq)]
pub struct Name {
    /// `OWNER/REPO`.
    pub repository: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    pub file: Option<String>,
}

impl Name {
    /// Reads `OWNER/REPO[@REVISION][/FILE]`, or `OWNER/REPO/FILE@REVISION`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_parts(text.trim_end_matches('/')).ok_or_else(|| {
            Error::invalid(format!("hf:{text} is not the name of a model on the hub"))
                .with_help("write hf:OWNER/REPO[@REVISION][/FILE], as in hf:Xenova/all-MiniLM-L6-v2")
        })
    }

    fn from_parts(text: &str) -> Option<Self> {
        let (owner, rest) = text.split_once('/')?;
        let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
        let (revision, file) = match rest.split_at_checked(1) {
            None => (MAIN_BRANCH, None),
            Some(("@", rest)) => leading_revision(rest),
            Some((_, rest)) => trailing_revision(rest),
        };
        let name = Self {
            repository: format!("{owner}/{name}"),
            revision: percent_decode_str(revision).decode_utf8().ok()?.into_owned(),
            file: file.map(str::to_owned),
        };
        let is_valid =
            is_plain_path(&name.repository) && is_plain_path(&name.revision) && file.is_none_or(is_plain_path);
        is_valid.then_some(name)
    }

    /// The repository and revision as a user writes them.
    pub fn place(&self) -> String {
        match &self.revision[..] {
            MAIN_BRANCH => format!("hf:{}", self.repository),
            revision => format!("hf:{}@{}", self.repository, revision.replace('/', "%2F")),
        }
    }
}

/// It ends at a slash, except that a pull request's has three parts: `refs/pr/7`.
fn leading_revision(text: &str) -> (&str, Option<&str>) {
    let slashes = if text.starts_with("refs/") { 2 } else { 0 };
    match text.match_indices('/').nth(slashes) {
        Some((at, _)) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

fn trailing_revision(text: &str) -> (&str, Option<&str>) {
    let is_file = MODEL_ENDINGS.iter().any(|ending| text.to_lowercase().ends_with(ending));
    match text.rsplit_once('@') {
        Some((file, revision)) if !is_file => (revision, Some(file)),
        _ => (MAIN_BRANCH, Some(text)),
    }
}

/// Whether it stays inside any folder that it is joined to, on any system.
pub fn is_plain_path(path: &str) -> bool {
    let has_prefix = path.contains('\\') || (cfg!(windows) && path.contains(':'));
    !has_prefix && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether it is a SHA-1 or a SHA-256, as the hub writes them.
pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_follows_the_repository_or_the_file() {
        for (text, revision, file) in [
            ("a/b", "main", None),
            ("a/b@v1.0/", "v1.0", None),
            ("a/b@v1/onnx/m.onnx", "v1", Some("onnx/m.onnx")),
            ("a/b/onnx/m.onnx@v1", "v1", Some("onnx/m.onnx")),
            ("a/b/m@2x.onnx", "main", Some("m@2x.onnx")),
            ("a/b@refs/pr/7", "refs/pr/7", None),
            ("a/b@refs/pr/7/m.onnx", "refs/pr/7", Some("m.onnx")),
            ("a/b@fix%2Fnan/m.onnx", "fix/nan", Some("m.onnx")),
        ] {
            let name = Name::parse(text).unwrap();
            assert_eq!((&name.repository[..], &name.revision[..], name.file.as_deref()), ("a/b", revision, file));
        }
        for text in ["a", "a/", "a/b@", "a/@v1", "a/b@..", "a/b@%2E%2E%2Fc", "a/b//m.onnx"] {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
