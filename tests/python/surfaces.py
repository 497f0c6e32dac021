"""What each interface offers, a line for each thing that a program could depend on."""

import dataclasses
import importlib
import inspect
import re
import subprocess
from functools import cached_property
from pathlib import Path

from bs4 import BeautifulSoup

ROOT = Path(__file__).parents[2]
UNDOCUMENTED = "  (undocumented)"


def line(text, is_documented=True):
    """On one line, however it was wrapped."""
    text = re.sub(r"([(<]) ", r"\1", " ".join(text.split()))
    return re.sub(r",? ([)>])(?!=)", r"\1", text).rstrip(",") + ("" if is_documented else UNDOCUMENTED)


def rust(built, scratch):
    """rustdoc reads the built library through a crate that only re-exports it, so nothing is compiled again."""
    (scratch / "api.rs").write_text("#[doc(inline)] pub use tensorweft::*;")
    library = ["--extern", f"tensorweft={built}/libtensorweft.rlib", "-L", f"dependency={built}/deps"]
    subprocess.run(["rustdoc", "--edition=2024", "api.rs", *library], cwd=scratch, check=True)
    pages = scratch / "doc/api"
    for path in pages.glob("**/*.*.html"):
        page = BeautifulSoup(path.read_text(), "html.parser")
        name = "::".join([*path.relative_to(pages).parent.parts, path.suffixes[0][1:]])
        if not (declaration := page.select_one("pre.item-decl")):
            continue
        if name in ("f16", "bf16"):
            yield f"{name}: that of the crate half"
            continue
        for note in page.select(".tooltip, summary.hideme"):
            note.decompose()
        head = declaration.text if path.name.startswith(("fn.", "type.")) else declaration.text.split("{")[0]
        yield line(f"{name}: {head}", page.select_one("details.top-doc"))
        for member in page.select("span.structfield, section.variant"):
            text = (member.select_one("code, .code-header")).text
            yield line(f"{name}: {text}", "docblock" in member.find_next_sibling().get("class", []))
        for member in page.select("#implementations-list section.method, div.methods section.method"):
            yield line(f"{name}: {member.select_one('.code-header').get_text()}", member.parent.name == "summary")
        for header in page.select("#trait-implementations-list h3.code-header, #implementors-list h3.code-header"):
            if "StructuralPartialEq" not in header.text:
                yield line(f"{name}: {header.text}")
        for header in page.select("#synthetic-implementations-list h3.code-header"):
            if re.search(r" (Send|Sync) for", header.text):
                yield line(f"{name}: {header.text}")


def python():
    for module in map(importlib.import_module, ["tensorweft", "tensorweft.train", "tensorweft.backend"]):
        for name in module.__all__:
            yield from python_item(f"{module.__name__}.{name}", getattr(module, name))


def python_item(name, item):
    if inspect.ismodule(item):
        yield name
    elif inspect.isclass(item):
        bases = [base for base in item.__mro__ if base.__module__.startswith("tensorweft")]
        yield line(f"{name}: class", item.__doc__)
        for member, value in {key: value for base in reversed(bases) for key, value in vars(base).items()}.items():
            is_special = member.endswith("__") and inspect.isfunction(value) and not dataclasses.is_dataclass(item)
            if is_special and "_native" in signature(value):
                continue
            if is_special:
                yield line(f"{name}.{member}{signature(value)}")
            elif not member.startswith("_"):
                yield from python_item(f"{name}.{member}", getattr(value, "__func__", value))
        for base in bases:
            fields = inspect.get_annotations(base).items()
            yield from (line(f"{name}.{field}: {kind}") for field, kind in fields if not field.startswith("_"))
    elif isinstance(item, property | cached_property):
        yield line(f"{name}: {(getattr(item, 'fget', None) or item.func).__annotations__['return']}", item.__doc__)
    elif inspect.isroutine(item):
        yield line(name + signature(item), inspect.getdoc(item))
    else:
        yield name


def signature(function):
    return re.sub(r"""(: |-> )(['"])(.*?)\2""", r"\1\3", str(inspect.signature(function)))


def c():
    header = (ROOT / "native/capi/include/tensorweft.h").read_text()
    for comment, declaration in re.findall(r"(^//.*\n)?^(#define WEFT_.*|[\w][^;#{]*\b[Ww]eft[^;]*;)", header, re.M):
        yield line(declaration, comment or declaration.startswith("#"))


def flags(weft):
    def helps(*command):
        return subprocess.run([weft, *command, "-h"], capture_output=True, text=True, check=True).stdout

    commands = re.findall(r"^  (\w+)  ", helps().split("Commands:")[1].split("\n\n")[0], re.M)
    for command in set(commands) - {"help"}:
        yield f"weft {command}"
        # A long flag's description is on the next line.
        for usage, text in re.findall(r"^ {2,6}([-<\[].*?)(?:  +|\n {10}|$)(.*)", helps(command), re.M):
            facts = re.findall(r"\[(?:default|possible values|env): [^\]]*\]", text)
            yield line(" ".join([f"weft {command}", usage, *facts]), text and not text.startswith("["))


def json_keys(prefix, value):
    if isinstance(value, list):
        for item in value:
            yield from json_keys(f"{prefix}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            # The keys of these are the model's.
            if key not in ("input_shapes", "ops") or isinstance(item, list):
                yield from json_keys(f"{prefix}.{key}", item)
