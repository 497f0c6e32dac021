// The package's types are what tests/surface records, and all of them is documented.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import ts from "typescript";

import { WEB } from "./support.js";

const RECORD = `${WEB}../tests/surface/typescript.txt`;
const ENTRY = `${WEB}dist/index.d.ts`;

const printer = ts.createPrinter({ removeComments: true });
const printed = (node) =>
  printer
    .printNode(ts.EmitHint.Unspecified, node, node.getSourceFile())
    .replace(/\s+/g, " ")
    .replace(/^(export )?(declare )?/, "");

/** Each thing that a program could depend on, and whether it needs a comment and has none. */
function* offered(types, module, prefix = "") {
  for (const exported of types.getExportsOfModule(module)) {
    const symbol = exported.flags & ts.SymbolFlags.Alias ? types.getAliasedSymbol(exported) : exported;
    const [name, [first]] = [prefix + exported.name, symbol.declarations];
    const lacksComment = (symbol) => !symbol.getDocumentationComment(types).length;
    if (ts.isSourceFile(first)) {
      yield* offered(types, symbol, `${name}.`);
    } else if (ts.isClassDeclaration(first) || ts.isInterfaceDeclaration(first)) {
      yield [`${name}: ${printed(first).split(" {")[0]}`, lacksComment(symbol)];
      for (const member of types.getPropertiesOfType(types.getDeclaredTypeOfSymbol(symbol))) {
        const declared = member.declarations.filter((node) => node.getSourceFile().fileName.startsWith(`${WEB}dist`));
        for (const node of declared.filter((node) => !ts.isPrivateIdentifier(node.name))) {
          const explainsItself = name === "Elements" || ts.isComputedPropertyName(node.name);
          yield [`${name}: ${printed(node)}`, lacksComment(member) && !explainsItself];
        }
      }
    } else {
      yield* symbol.declarations.map((node) => [`${name}: ${printed(node)}`, lacksComment(symbol)]);
    }
  }
}

test("the public surface is the recorded one", async () => {
  const program = ts.createProgram([ENTRY], { target: ts.ScriptTarget.ESNext, module: ts.ModuleKind.NodeNext });
  const types = program.getTypeChecker();
  const found = [...offered(types, types.getSymbolAtLocation(program.getSourceFile(ENTRY)))];
  const values = Object.keys(await import("../dist/node.js")).map((name) => `${name}: exported at run time`);
  const lines = [...found.map(([line]) => line), ...values].sort();
  if (process.env.WEFT_UPDATE_DOCS) writeFileSync(RECORD, lines.map((line) => `${line}\n`).join(""));
  const recorded = readFileSync(RECORD, "utf8").trimEnd().split("\n");
  const without = (all, others) => all.filter((line) => !others.includes(line)).join("\n");
  const undocumented = found.filter(([, lacksComment]) => lacksComment).map(([line]) => line);
  assert.equal(undocumented.join("\n"), "", "these need a comment");
  assert.equal(without(recorded, lines), "", "these were offered; programs that use them must keep working");
  assert.equal(without(lines, recorded), "", "if these are to be kept for good, run again with WEFT_UPDATE_DOCS=1");
});
