//! With relaxed SIMD on, LLVM writes `relaxed_min` and `relaxed_max` for `pmin` and `pmax`, although they leave the result
//! for a NaN to the processor. Kernels count on it, so this puts them back.

use wasmparser::{Operator, Parser, Payload};

/// Their opcodes are as long as the relaxed ones.
const PMIN: [u8; 3] = [0xfd, 0xea, 0x01];
const PMAX: [u8; 3] = [0xfd, 0xeb, 0x01];
const PMIN_OF_DOUBLES: [u8; 3] = [0xfd, 0xf6, 0x01];
const PMAX_OF_DOUBLES: [u8; 3] = [0xfd, 0xf7, 0x01];

pub fn made_exact(module: &[u8]) -> wasmparser::Result<Vec<u8>> {
    let mut exact = module.to_vec();
    for payload in Parser::new(0).parse_all(module) {
        let Payload::CodeSectionEntry(body) = payload? else { continue };
        for operator in body.get_operators_reader()?.into_iter_with_offsets() {
            let (operator, at) = operator?;
            let opcode = match operator {
                Operator::F32x4RelaxedMin => PMIN,
                Operator::F32x4RelaxedMax => PMAX,
                Operator::F64x2RelaxedMin => PMIN_OF_DOUBLES,
                Operator::F64x2RelaxedMax => PMAX_OF_DOUBLES,
                _ => continue,
            };
            exact[at..][..opcode.len()].copy_from_slice(&opcode);
        }
    }
    Ok(exact)
}
