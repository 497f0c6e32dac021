//! Sends wgpu's way to the GPU through the package's `gpu-host.ts`. By itself wgpu looks only in a window or a Worker,
//! always makes a device of its own, and asks only for the features in its own list.

const DIVERSIONS: [(&str, &str); 3] = [
    ("arg0.WorkerGlobalScope;", "Object;"),
    ("arg0.gpu;", "gpuForWgpu();"),
    // The sets of Node's binding to Dawn have no such iterator.
    ("arg0.values();", "[...arg0.keys()].values();"),
];

pub fn to_package(bindings: &str) -> Result<(), Box<dyn std::error::Error>> {
    let mut text = std::fs::read_to_string(bindings)?;
    for (from, to) in DIVERSIONS {
        if text.matches(from).count() != 1 {
            return Err(format!("{bindings} does not have exactly one `{from}`").into());
        }
        text = text.replace(from, to);
    }
    Ok(std::fs::write(bindings, format!("import {{ gpuForWgpu }} from \"../gpu-host.js\";\n{text}"))?)
}
