//! The methods of tensors in Python and TypeScript are those that the declarations give.

mod bindings {
    pub mod python;
    pub mod typescript;

    const WIDTH: usize = 116;

    /// The words of a doc comment, in lines that fit after `indent` columns.
    pub fn wrapped(doc: &str, indent: usize) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for word in doc.split_whitespace() {
            match lines.last_mut() {
                Some(line) if indent + line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
                _ => lines.push(word.into()),
            }
        }
        lines
    }
}

use std::path::Path;

#[test]
fn the_generated_methods_are_current() {
    let files = [
        ("native/python/tensorweft/_ops.py", bindings::python::module()),
        ("web/src/ops.ts", bindings::typescript::module()),
    ];
    for (file, text) in files {
        let path = Path::new("../..").join(file);
        if std::env::var_os("WEFT_UPDATE_DOCS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "{file} is stale: run this with WEFT_UPDATE_DOCS=1");
    }
}
