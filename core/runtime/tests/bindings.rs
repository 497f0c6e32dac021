//! The methods of tensors in Python and TypeScript are those that the declarations give.

mod bindings {
    pub mod python;
    pub mod typescript;

    const WIDTH: usize = 116;

    /// What a parameter is for. Those that many ops have are described once.
    pub fn described(parameter: &tensorweft_runtime::tensor::declarations::ParameterDeclaration) -> &'static str {
        match (parameter.doc.trim(), parameter.name) {
            ("", "keepdims") => "Whether the axes that are reduced stay, with size 1.",
            ("", "dtype") => "The dtype of the result.",
            ("", "correction") => "What is taken from the number of elements to give the divisor; 1 for a sample.",
            ("", "include_initial") => "Whether the result starts with the total of no elements.",
            ("", "descending") => "Whether the greatest comes first.",
            ("", "stable") => "Equal elements keep their order, whatever this says.",
            ("", "decimals") => "The digits after the point that are kept.",
            ("", "rtol") => "The share of the greatest singular value up to which one counts as zero.",
            ("", "norm") => "Which direction is divided by the number of samples.",
            ("", "low") => "The least value.",
            ("", "high") => "The bound that is left out.",
            ("", "initial_hidden") => "The hidden state before the first step, `[batch, units]`; zeros by default.",
            ("", "mask") => "`[batch, time]`. A step where it is false keeps the states, and gives the hidden one.",
            ("", "reverse") => "Whether the last step is taken first. The outputs stay in the order of the input.",
            ("", name) => panic!("the option {name} has no doc comment"),
            (doc, _) => doc,
        }
    }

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
    let files = bindings::python::modules().into_iter().chain(bindings::typescript::modules());
    for (file, text) in files {
        let path = Path::new("../..").join(&file);
        if std::env::var_os("WEFT_UPDATE_DOCS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "{file} is stale: run this with WEFT_UPDATE_DOCS=1");
    }
}
