//! Prints the declarations as methods in TypeScript.

pub fn module() -> String {
    std::fs::read_to_string("../../web/src/ops.ts").unwrap()
}
