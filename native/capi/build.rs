//! Gives the shared library the name under which `install` puts it, and programs then ask for it.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtensorweft.so.0");
        // Cargo would also export the C functions that dependencies have. Zig's linker cannot be told not to.
        if !std::env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc")) {
            println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
