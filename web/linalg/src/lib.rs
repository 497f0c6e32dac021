//! Factorises matrices for the engine. It is a module apart, so that only a page that needs one downloads it.
//!
//! It has plain exports, so that an instance that has trapped can be replaced. `web/src/factorise.ts` is their other side.

#![cfg(target_family = "wasm")]
// For the names of the exports.
#![allow(unsafe_code)]

use std::cell::RefCell;

use tensorweft_graph::Factorisation;
use tensorweft_linalg::Matrix;

thread_local! {
    /// For each operand: its rows, its columns, and its elements.
    static OPERANDS: RefCell<Vec<f64>> = RefCell::default();
    static ANSWER: RefCell<Result<Vec<f64>, &'static str>> = const { RefCell::new(Err("")) };
}

/// Makes room for `len` numbers, which describe the operands.
#[unsafe(no_mangle)]
extern "C" fn reserve(len: usize) -> *mut f64 {
    OPERANDS.set(vec![0.0; len]);
    OPERANDS.with_borrow_mut(|numbers| numbers.as_mut_ptr())
}

/// `method` is a position in [`Factorisation::ALL`]. If this gives true, the answer is the results' elements, and else
/// the reason why there are none.
#[unsafe(no_mangle)]
extern "C" fn factorise(method: usize, is_complex: bool) -> bool {
    let numbers = OPERANDS.take();
    let mut rest = &numbers[..];
    let mut operands = Vec::new();
    while let [rows, columns, further @ ..] = rest {
        let (rows, columns) = (*rows as usize, *columns as usize);
        let elements;
        (elements, rest) = further.split_at(rows * columns * (1 + usize::from(is_complex)));
        operands.push(Matrix { elements, rows, columns });
    }
    let mut results = [const { Vec::new() }; 3];
    let outcome = tensorweft_linalg::factorise(Factorisation::ALL[method], is_complex, &operands, &mut results);
    ANSWER.set(outcome.map(|()| results.concat()));
    outcome.is_ok()
}

fn with_answer<T>(read: fn(&[u8]) -> T) -> T {
    ANSWER.with_borrow(|answer| match answer {
        Ok(elements) => read(bytemuck::cast_slice(elements)),
        Err(reason) => read(reason.as_bytes()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn answer_start() -> *const u8 {
    with_answer(<[u8]>::as_ptr)
}

/// In bytes.
#[unsafe(no_mangle)]
extern "C" fn answer_length() -> usize {
    with_answer(<[u8]>::len)
}
