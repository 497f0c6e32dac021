//! A wasm module, read as far as splitting it needs.

use std::collections::HashMap;

use wasmparser::{
    ElementItems, Export, ExternalKind, GlobalType, KnownCustom, MemoryType, Name, Operator, Parser, Payload, Result,
    TableType, TypeRef,
};

#[derive(Default)]
pub struct Module<'a> {
    /// The id and the content of each, but for the custom ones.
    pub sections: Vec<(u8, &'a [u8])>,
    /// The section that tells wasm-opt which features it uses.
    pub features: Option<(&'a str, &'a [u8])>,
    /// By type.
    pub parameter_counts: Vec<u32>,
    /// Imported ones come first.
    pub functions: Vec<Function<'a>>,
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<GlobalType>,
    pub exports: Vec<Export<'a>>,
    /// The functions that a table holds, and the one that starts the module.
    pub indirect: Vec<u32>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub ty: u32,
    /// `None` for an import.
    pub body: Option<&'a [u8]>,
    pub callees: Vec<u32>,
}

impl<'a> Module<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut module = Self::default();
        let mut names = HashMap::new();
        let mut next_body = 0;
        for payload in Parser::new(0).parse_all(bytes) {
            let payload = payload?;
            if let Some((id @ 1.., range)) = payload.as_section() {
                module.sections.push((id, &bytes[range]));
            }
            match payload {
                Payload::TypeSection(types) => {
                    for ty in types.into_iter_err_on_gc_types() {
                        module.parameter_counts.push(ty?.params().len() as u32);
                    }
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        module.add_import(import?.ty);
                    }
                    next_body = module.functions.len();
                }
                Payload::FunctionSection(types) => {
                    for ty in types {
                        module.functions.push(Function { ty: ty?, ..Function::default() });
                    }
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        module.tables.push(table?.ty);
                    }
                }
                Payload::MemorySection(memories) => {
                    module.memories.extend(memories.into_iter().collect::<Result<Vec<_>>>()?)
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        module.globals.push(global?.ty);
                    }
                }
                Payload::ExportSection(exports) => module.exports = exports.into_iter().collect::<Result<_>>()?,
                Payload::StartSection { func, .. } => module.indirect.push(func),
                Payload::ElementSection(elements) => {
                    for element in elements {
                        match element?.items {
                            ElementItems::Functions(all) => {
                                module.indirect.extend(all.into_iter().collect::<Result<Vec<_>>>()?)
                            }
                            ElementItems::Expressions(..) => panic!("a table is filled by expressions"),
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    let function = &mut module.functions[next_body];
                    next_body += 1;
                    function.body = Some(body.as_bytes());
                    for operator in body.get_operators_reader()? {
                        match operator? {
                            Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                                function.callees.push(function_index);
                            }
                            Operator::RefFunc { function_index } => module.indirect.push(function_index),
                            _ => {}
                        }
                    }
                }
                Payload::CustomSection(section) if section.name() == "target_features" => {
                    module.features = Some((section.name(), section.data()));
                }
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(kinds) = section.as_known() else { continue };
                    for kind in kinds {
                        let Name::Function(all) = kind? else { continue };
                        for naming in all {
                            let naming = naming?;
                            names.insert(naming.index, naming.name);
                        }
                    }
                }
                _ => {}
            }
        }
        (0..).zip(&mut module.functions).for_each(|(index, function)| function.name = names.get(&index).unwrap_or(&""));
        Ok(module)
    }

    fn add_import(&mut self, ty: TypeRef) {
        match ty {
            TypeRef::Func(ty) => self.functions.push(Function { ty, ..Function::default() }),
            TypeRef::Memory(memory) => self.memories.push(memory),
            other => panic!("the module imports {other:?}"),
        }
    }

    pub fn exported_functions(&self) -> impl Iterator<Item = (&'a str, u32)> {
        self.exports.iter().filter(|export| export.kind == ExternalKind::Func).map(|export| (export.name, export.index))
    }
}
