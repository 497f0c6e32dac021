//! Rewrites a module's relaxed SIMD instructions as plain ones, for engines that lack them. That spares a second build.
//!
//! Each becomes what `core/cpu/src/simd/wasm.rs` has without its feature.

use std::error::Error;

use wasm_encoder::{CodeSection, Encode, InstructionSink, RawSection, SectionId, ValType};
use wasmparser::{BinaryReader, FunctionBody, Operator, WasmFeatures};

use crate::module::Module;

pub fn without_relaxed(bytes: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let module = Module::read(bytes)?;
    let mut code = CodeSection::new();
    for function in &module.functions {
        if let Some(body) = function.body {
            code.raw(&lowered(body, module.parameter_counts[function.ty as usize])?);
        }
    }
    let mut out = wasm_encoder::Module::new();
    for payload in wasmparser::Parser::new(0).parse_all(bytes) {
        match payload?.as_section() {
            Some((id, _)) if id == u8::from(SectionId::Code) => _ = out.section(&code),
            Some((id, range)) => _ = out.section(&RawSection { id, data: &bytes[range] }),
            None => {}
        }
    }
    let plain = out.finish();
    // LLVM may come to write another one.
    wasmparser::Validator::new_with_features(WasmFeatures::default() - WasmFeatures::RELAXED_SIMD)
        .validate_all(&plain)?;
    Ok(plain)
}

fn lowered(body: &[u8], parameters: u32) -> wasmparser::Result<Vec<u8>> {
    let function = FunctionBody::new(BinaryReader::new(body, 0));
    let mut locals = function.get_locals_reader()?;
    let (groups, first_group) = (locals.get_count(), locals.original_position());
    let mut spare = parameters;
    for _ in 0..groups {
        spare += locals.read()?.0;
    }
    let mut out = Vec::new();
    (groups + 1).encode(&mut out);
    out.extend(&body[first_group..locals.original_position()]);
    2u32.encode(&mut out);
    ValType::V128.encode(&mut out);

    let mut has_changed = false;
    let mut operators = function.get_operators_reader()?;
    while !operators.eof() {
        let (operator, start) = operators.read_with_offset()?;
        match operator {
            Operator::F32x4RelaxedMadd => {
                InstructionSink::new(&mut out).local_set(spare).f32x4_mul().local_get(spare).f32x4_add();
            }
            Operator::I16x8RelaxedDotI8x16I7x16S => dot(&mut InstructionSink::new(&mut out), spare, spare + 1),
            Operator::I32x4RelaxedDotI8x16I7x16AddS => {
                InstructionSink::new(&mut out).local_set(spare).drop().drop().local_get(spare);
            }
            _ => {
                out.extend(&body[start..operators.original_position()]);
                continue;
            }
        }
        has_changed = true;
    }
    Ok(if has_changed { out } else { body.to_vec() })
}

/// The products of the even bytes, plus those of the odd.
fn dot(code: &mut InstructionSink, signed: u32, small: u32) {
    let low_bytes = i128::from_le_bytes(std::array::from_fn(|byte| if byte % 2 == 0 { 0xff } else { 0 }));
    code.local_set(small).local_tee(signed).i32_const(8).i16x8_shl().i32_const(8).i16x8_shr_s();
    code.local_get(small).v128_const(low_bytes).v128_and().i16x8_mul();
    code.local_get(signed).i32_const(8).i16x8_shr_s();
    code.local_get(small).i32_const(8).i16x8_shr_u().i16x8_mul();
    code.i16x8_add();
}
