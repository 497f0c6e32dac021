//! Writes a module's JavaScript bindings. The generator must match the `wasm-bindgen` crate exactly, so it is a
//! dependency here rather than a tool to install.

mod order;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [module, folder, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: tensorweft-bindgen MODULE FOLDER NAME".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name(name).web(true)?.typescript(true).omit_default_module_path(true);
    bindgen.generate(folder)?;
    let bound = format!("{folder}/{name}_bg.wasm");
    Ok(std::fs::write(&bound, order::with_ordered_names(&std::fs::read(&bound)?)?)?)
}
