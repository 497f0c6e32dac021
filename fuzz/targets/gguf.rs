//! GGUF files, their side files, and their models.
#![no_main]

tensorweft_fuzz::target!(tensorweft_fuzz::gguf);
