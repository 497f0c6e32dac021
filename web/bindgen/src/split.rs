//! Moves what most pages never call into chunks, which are further modules that are fetched on demand.
//!
//! A function goes to the chunk that all which reach it need, and failing that to the main module. Every module keeps
//! all function indices, so bodies are copied as they are. Another chunk's function is a stub that calls through one
//! shared table, and wasm-opt drops those unused. A stub whose chunk has not been linked first has JavaScript link it.

use std::borrow::Cow;

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, CustomSection, ElementSection, Elements, Encode, ExportKind, ExportSection,
    FunctionSection, ImportSection, RawSection, RefType, Section, SectionId, TableSection, TableType,
};

use crate::module::Module;
use crate::order;

pub struct Chunk {
    pub name: &'static str,
    /// The chunks that JavaScript loads with it.
    needs: &'static [&'static str],
    /// How the names of its exports start. JavaScript loads the chunk before it calls one.
    exports: &'static [&'static str],
    /// What is in the name of a function that only those exports can come to call through a pointer.
    paths: &'static [&'static str],
}

/// The export that takes a chunk's number.
const LINK_NOW: &str = "link_now";

/// How the names end of functions that the main module calls, but only for what needs the chunk `rare` anyway.
const RARELY_CALLED: [&str; 7] = [
    "::recurrent_as_loops",
    "::recurrent_gradient_as_loops",
    "::kv_cache::update_in_place",
    "::rearrange::assemble::{closure#0}",
    "::rearrange::join::{closure#0}",
    "::calls::Cutter>::compute::{closure#0}",
    "::stateful::Stateful>::run::{closure#0}",
];

/// `web/src/chunks.ts` has them in the same order.
pub const CHUNKS: [Chunk; 8] = [
    Chunk {
        name: "cpu",
        needs: &[],
        exports: &[],
        paths: &[
            "tensorweft_cpu::context::",
            "tensorweft_cpu::executable::",
            "tensorweft_cpu::gemm::",
            "tensorweft_cpu::interpreter::",
            "tensorweft_cpu::kernels::",
            "tensorweft_cpu::weights::",
            "tensorweft_cpu::simd::wasm::Simd128> as tensorweft_compiler::backend::Backend>::load",
        ],
    },
    Chunk {
        name: "rare",
        needs: &[],
        exports: &[],
        paths: &[
            "tensorweft_ops::complex::",
            "tensorweft_ops::fft::",
            "tensorweft_ops::random::",
            "tensorweft_ops::signal::",
            "::onnx::ops::attention",
            "::onnx::ops::control",
            "::onnx::ops::experts",
            "::onnx::ops::ml::",
            "::onnx::ops::table::ml",
            "::onnx::host_ops::coupling",
            "::onnx::host_ops::lookup",
            "::onnx::host_ops::trees",
            "::onnx::ops::grid",
            "::onnx::ops::linear_attention",
            "::onnx::ops::loss",
            "::onnx::ops::microsoft",
            "::onnx::ops::quantised_lstm",
            "::onnx::ops::random",
            "::onnx::ops::recurrent",
            "::onnx::ops::sequence",
            "::onnx::ops::signal",
            "::onnx::ops::table::microsoft",
            "::onnx::ops::table::rare",
            "::onnx::ops::conv::deformable",
            "::onnx::ops::linear::einsum",
            "::onnx::ops::pool::col2im",
            "::onnx::ops::pool::max_unpool",
            "::onnx::host_ops::determinant",
            "::onnx::host_ops::ngrams",
            "::onnx::host_ops::regions",
            "::onnx::host_ops::select",
            "::onnx::host_ops::suppress",
        ],
    },
    Chunk {
        name: "ops",
        needs: &["rare"],
        exports: &[
            "arange",
            "arguments_",
            "index_",
            "size_",
            "sizes_",
            "tensor_boolean_mask",
            "tensor_cast",
            "tensor_converted",
            "tensor_nonzero",
            "tensor_repeat_each",
            "tensor_unique",
            "cond",
            "custom_gradient",
            "scan",
            "value_and_grad",
            "vmap",
            "while_loop",
        ],
        paths: &[
            "tensorweft_graph::batching::",
            "tensorweft_graph::gradient::",
            "tensorweft_runtime::calls::",
            "tensorweft_runtime::tensor::declarations::",
            "tensorweft_runtime::tensor::Tensor>::",
            "tensorweft_runtime::tensor::fft::",
            "tensorweft_runtime::tensor::join::",
            "tensorweft_runtime::tensor::linalg::",
            "tensorweft_runtime::tensor::random::",
            "tensorweft_web::index::",
            "tensorweft_web::transforms::",
        ],
    },
    Chunk {
        name: "webgpu",
        needs: &[],
        exports: &["device_webgpu", "parsed_objection_to_gpu", "webgpu_"],
        paths: &["wgpu::", "wgpu_types::", "tensorweft_kernels::", "::device::Device>::webgpu"],
    },
    Chunk {
        name: "training",
        needs: &["rare", "ops"],
        // With tracing and export, which also take a model's parameters.
        exports: &["anylayer_", "parsed_export", "scope_", "settings_", "tracer_", "trainer_"],
        paths: &[
            "tensorweft_train",
            "tensorweft_web::train::",
            "::layers::AnyLayer",
            "tensorweft_web::jit::",
            "tensorweft_runtime::jit::",
            "tensorweft_runtime::donating::",
            "safetensors::",
            "serde_json::",
            "::onnx::export::",
            "::onnx::training::",
            "ModelDefinition>::parameters",
            "ModelDefinition>::parametric_graph",
            "ModelDefinition>::value_names",
            "ModelDefinition>::file_with",
            "ModelDefinition>::with_guessed_parameters",
        ],
    },
    Chunk {
        name: "decoding",
        needs: &["rare", "ops"],
        exports: &["decoder_", "generator_", "parsed_generator", "sampling_", "tokens_"],
        paths: &[
            "tensorweft_runtime::generate::",
            "tensorweft_web::decoding::",
            "tensorweft_web::generate::",
            "::model::Parsed>::generator",
        ],
    },
    Chunk {
        name: "families",
        needs: &["rare", "ops", "training"],
        exports: &["checkpoint_"],
        paths: &["tensorweft_models", "tensorweft_web::checkpoint::", "::gguf::"],
    },
    Chunk {
        name: "diagnostics",
        needs: &["rare", "ops", "training"],
        exports: &["bench_", "check_case", "families", "resnet_", "sizedworkload_", "workloads"],
        paths: &["tensorweft_cases", "tensorweft_workloads", "tensorweft_web::diagnostics::"],
    },
];

/// The main module is chunk 0, and the others count from 1.
pub struct Split<'a> {
    module: &'a Module<'a>,
    /// By function: its chunk, and its place in the shared table if another chunk calls it.
    owners: Vec<usize>,
    slots: Vec<Option<u32>>,
    slot_count: u32,
    link_now: u32,
}

/// Takes out the hashes that follow crates' names, as in `core[1a2b]::fmt`.
fn without_hashes(name: &str) -> String {
    let mut parts = name.split('[');
    let first = parts.next().unwrap_or_default();
    parts.fold(first.into(), |path, part| path + part.split_once(']').map_or(part, |(_, rest)| rest))
}

/// Where a function goes. `users` says of each chunk whether it reaches the function.
fn owner_for(users: &[bool]) -> usize {
    let using = || (1..).zip(&CHUNKS).filter(|&(number, _)| users[number]);
    let serves_all =
        |owner: &Chunk| using().all(|(_, user)| user.name == owner.name || user.needs.contains(&owner.name));
    using().find(|(_, owner)| !users[0] && serves_all(owner)).map_or(0, |(number, _)| number)
}

impl<'a> Split<'a> {
    pub fn of(module: &'a Module<'a>) -> Self {
        let chunk_where = |has: &dyn Fn(&Chunk) -> bool| CHUNKS.iter().rposition(has).map_or(0, |at| at + 1);
        let mut roots = Vec::new();
        for (name, function) in module.exported_functions() {
            roots.push((chunk_where(&|chunk| chunk.exports.iter().any(|start| name.starts_with(start))), function));
        }
        for &function in &module.indirect {
            let name = without_hashes(module.functions[function as usize].name);
            roots.push((chunk_where(&|chunk| chunk.paths.iter().any(|path| name.contains(path))), function));
        }
        let is_rare = |function: &u32| {
            let name = without_hashes(module.functions[*function as usize].name);
            RARELY_CALLED.iter().any(|end| name.ends_with(end))
        };
        let rare: Vec<u32> = (0..module.functions.len() as u32).filter(is_rare).collect();
        roots.retain(|(_, root)| !rare.contains(root));
        roots.extend(rare.iter().map(|&function| (chunk_where(&|chunk| chunk.name == "rare"), function)));
        let mut users = vec![[false; CHUNKS.len() + 1]; module.functions.len()];
        for &(chunk, root) in &roots {
            let mut pending = vec![root];
            while let Some(index) = pending.pop() {
                if !std::mem::replace(&mut users[index as usize][chunk], true) {
                    pending.extend(
                        module.functions[index as usize].callees.iter().filter(|callee| !rare.contains(callee)),
                    );
                }
            }
        }
        let defined = module.functions.iter().map(|function| function.body.is_some());
        let owners: Vec<usize> =
            defined.zip(&users).map(|(is_defined, users)| if is_defined { owner_for(users) } else { 0 }).collect();

        // All roots are entered from the main module.
        let calls = module.functions.iter().zip(&owners);
        let calls = calls.flat_map(|(function, &owner)| function.callees.iter().map(move |&callee| (owner, callee)));
        let mut is_shared = vec![false; owners.len()];
        for (caller, callee) in roots.iter().map(|&(_, root)| (0, root)).chain(calls) {
            is_shared[callee as usize] |= owners[callee as usize] != caller;
        }
        let mut slots = vec![None; owners.len()];
        let mut slot_count = 0;
        for chunk in 0..=CHUNKS.len() {
            for function in (0..owners.len()).filter(|&function| is_shared[function] && owners[function] == chunk) {
                slots[function] = Some(slot_count);
                slot_count += 1;
            }
        }
        let link_now = module.exported_functions().find(|(name, _)| *name == LINK_NOW).expect("the engine has it").1;
        Self { module, owners, slots, slot_count, link_now }
    }

    pub fn sizes(&self) -> String {
        let kept = self.module.functions.iter().zip(&self.owners).filter(|(_, owner)| **owner == 0);
        kept.filter_map(|(function, _)| Some(format!("{} {}\n", function.body?.len(), without_hashes(function.name))))
            .collect()
    }

    /// The module of one chunk. A later one imports the exports of the main one, as `main`.
    pub fn write(&self, chunk: usize) -> Vec<u8> {
        let mut out = wasm_encoder::Module::new();
        let bodies = self.bodies(chunk);
        let mut code = CodeSection::new();
        bodies.iter().flatten().for_each(|body| _ = code.raw(body));
        for &(id, data) in &self.module.sections {
            let is = |section: SectionId| id == u8::from(section);
            match chunk {
                _ if is(SectionId::Code) => _ = out.section(&code),
                _ if is(SectionId::Type) => _ = out.section(&RawSection { id, data }),
                0 if is(SectionId::Table) => {
                    _ = out.section(&extended(data, TableSection::new().table(self.shared_table())))
                }
                0 if is(SectionId::Export) => _ = out.section(&extended(data, &self.exports())),
                0 if is(SectionId::Element) => _ = out.section(&extended(data, &self.elements(chunk))),
                0 => _ = out.section(&RawSection { id, data }),
                _ if is(SectionId::Function) => {
                    let mut types = FunctionSection::new();
                    self.module.functions.iter().for_each(|function| _ = types.function(function.ty));
                    out.section(&self.imports()).section(&types).section(&self.elements(chunk));
                }
                _ => {}
            }
        }
        out.section(&order::names(&bodies));
        if let Some((name, data)) = self.module.features {
            out.section(&CustomSection { name: name.into(), data: data.into() });
        }
        out.finish()
    }

    /// By function; `None` for an import.
    fn bodies(&self, chunk: usize) -> Vec<Option<Cow<'a, [u8]>>> {
        let body = |(index, function): (usize, &crate::module::Function<'a>)| {
            if self.owners[index] == chunk {
                return function.body.map(Cow::Borrowed);
            }
            let mut stub = wasm_encoder::Function::new([]);
            let mut code = stub.instructions();
            if let Some(slot) = self.slots[index] {
                if chunk == 0 {
                    code.i32_const(slot as i32).table_get(self.module.tables.len() as u32).ref_is_null();
                    code.if_(BlockType::Empty).i32_const(self.owners[index] as i32).call(self.link_now).end();
                }
                (0..self.module.parameter_counts[function.ty as usize]).for_each(|local| _ = code.local_get(local));
                code.i32_const(slot as i32).call_indirect(self.module.tables.len() as u32, function.ty);
            } else {
                code.unreachable();
            }
            code.end();
            Some(stub.into_raw_body().into())
        };
        self.module.functions.iter().enumerate().map(body).collect()
    }

    fn shared_table(&self) -> TableType {
        let size = self.slot_count.into();
        TableType { element_type: RefType::FUNCREF, table64: false, minimum: size, maximum: Some(size), shared: false }
    }

    /// What the chunk puts into the shared table.
    fn elements(&self, chunk: usize) -> ElementSection {
        let shared = (0..).zip(&self.slots).filter(|&(function, _)| self.owners[function as usize] == chunk);
        let (functions, slots): (Vec<u32>, Vec<u32>) =
            shared.filter_map(|(function, slot)| Some((function, (*slot)?))).unzip();
        let first = ConstExpr::i32_const(slots.first().map_or(0, |&slot| slot as i32));
        let mut section = ElementSection::new();
        section.active(Some(self.module.tables.len() as u32), &first, Elements::Functions(functions.into()));
        section
    }

    fn exports(&self) -> ExportSection {
        let module = self.module;
        let kinds = [
            (ExportKind::Table, "table", module.tables.len() + 1),
            (ExportKind::Memory, "memory", module.memories.len()),
            (ExportKind::Global, "global", module.globals.len()),
        ];
        let mut section = ExportSection::new();
        for (kind, word, count) in kinds {
            (0..count as u32).for_each(|index| _ = section.export(&format!("{word}{index}"), kind, index));
        }
        section
    }

    fn imports(&self) -> ImportSection {
        let mut section = ImportSection::new();
        let mut same = RoundtripReencoder;
        let tables = self.module.tables.iter().map(|&table| same.table_type(table).expect("it was valid"));
        for (index, table) in tables.chain([self.shared_table()]).enumerate() {
            section.import("main", &format!("table{index}"), table);
        }
        for (index, &memory) in self.module.memories.iter().enumerate() {
            section.import("main", &format!("memory{index}"), same.memory_type(memory).expect("it was valid"));
        }
        for (index, &global) in self.module.globals.iter().enumerate() {
            section.import("main", &format!("global{index}"), same.global_type(global).expect("it was valid"));
        }
        section
    }
}

/// A section's entries, followed by those of another of its kind.
struct Extended {
    id: u8,
    content: Vec<u8>,
}

fn extended(content: &[u8], more: &impl Section) -> Extended {
    let number = |bytes: &mut &[u8]| {
        let mut reader = wasmparser::BinaryReader::new(bytes, 0);
        let number = reader.read_var_u32().expect("it was valid");
        *bytes = &bytes[reader.current_position()..];
        number
    };
    let mut encoded = Vec::new();
    more.encode(&mut encoded);
    let (mut first, mut second) = (content, &encoded[..]);
    // The encoded one starts with its length.
    number(&mut second);
    let mut content = Vec::new();
    (number(&mut first) + number(&mut second)).encode(&mut content);
    content.extend([first, second].concat());
    Extended { id: more.id(), content }
}

impl Encode for Extended {
    fn encode(&self, sink: &mut Vec<u8>) {
        self.content.encode(sink);
    }
}

impl Section for Extended {
    fn id(&self) -> u8 {
        self.id
    }
}
