//! Writes a module's JavaScript bindings, and splits it. The generator must match the `wasm-bindgen` crate exactly, so
//! it is a dependency here rather than a tool to install.

mod divert;
mod extrema;
mod module;
mod order;
mod plain_simd;
mod split;

use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let [module, folder, name, plain_name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: tensorweft-bindgen MODULE FOLDER NAME NAME_WITHOUT_RELAXED_SIMD".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name(name).web(true)?.typescript(true).omit_default_module_path(true);
    bindgen.generate(folder)?;
    divert::to_package(&format!("{folder}/{name}.js"))?;
    let relaxed = extrema::made_exact(&std::fs::read(format!("{folder}/{name}_bg.wasm"))?)?;
    write_chunks(&plain_simd::without_relaxed(&relaxed)?, &format!("{folder}/{plain_name}"))?;
    write_chunks(&relaxed, &format!("{folder}/{name}"))
}

/// Beside them, `STEM.sizes` lists the bytes of each function that the main module keeps.
fn write_chunks(bytes: &[u8], stem: &str) -> Result<(), Box<dyn Error>> {
    let module = module::Module::read(bytes)?;
    let split = split::Split::of(&module);
    std::fs::write(format!("{stem}_bg.wasm"), split.write(0))?;
    for (number, chunk) in (1..).zip(split::CHUNKS) {
        std::fs::write(format!("{stem}-{}_bg.wasm", chunk.name), split.write(number))?;
    }
    Ok(std::fs::write(format!("{stem}.sizes"), split.sizes())?)
}
