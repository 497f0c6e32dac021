//! Writes a module's JavaScript bindings, and splits it. The generator must match the `wasm-bindgen` crate exactly, so
//! it is a dependency here rather than a tool to install.

mod extrema;
mod module;
mod order;
mod split;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [module, folder, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: tensorweft-bindgen MODULE FOLDER NAME".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name(name).web(true)?.typescript(true).omit_default_module_path(true);
    bindgen.generate(folder)?;
    divert_device_request(&format!("{folder}/{name}.js"))?;
    let bound = extrema::made_exact(&std::fs::read(format!("{folder}/{name}_bg.wasm"))?)?;
    let module = module::Module::read(&bound)?;
    let split = split::Split::of(&module);
    std::fs::write(format!("{folder}/{name}_bg.wasm"), split.write(0))?;
    for (number, chunk) in (1..).zip(split::CHUNKS) {
        std::fs::write(format!("{folder}/{name}-{}_bg.wasm", chunk.name), split.write(number))?;
    }
    Ok(())
}

/// wgpu asks a browser only for the features in its own list, so its request goes through the package.
fn divert_device_request(bindings: &str) -> Result<(), Box<dyn std::error::Error>> {
    const CALL: &str = "arg0.requestDevice(arg1)";
    let text = std::fs::read_to_string(bindings)?;
    if text.matches(CALL).count() != 1 {
        return Err(format!("{bindings} does not have exactly one `{CALL}`").into());
    }
    let diverted = text.replace(CALL, "requestDevice(arg0, arg1)");
    Ok(std::fs::write(bindings, format!("import {{ requestDevice }} from \"../gpu-request.js\";\n{diverted}"))?)
}
