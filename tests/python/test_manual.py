"""The README's examples run as they are written; web/test has the one in JavaScript. Rust's doc tests have docs/."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import written
from conftest import PACKAGE
from manual import ROOT, blocks, small_resnet
from pipeline_cases import SAMPLES

BUILT = Path(PACKAGE).parent
PAGES = ["README.md", "web/README.md", "native/python/README.md"]
PAGES += [str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/*.md"))]
needs_the_rest = pytest.mark.skipif(not Path(PACKAGE).exists(), reason="scripts/test has not built the libraries")


def output(*command, folder=None):
    env = {**os.environ, "PYTHONPATH": PACKAGE}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder, env=env)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def test_the_first_command_answers_its_question():
    (line,) = (block for block in blocks("README.md", "sh") if block.startswith("cargo run --release -- "))
    printed = output(os.environ["WEFT"], *shlex.split(line.split(" -- ")[1]))
    assert printed == "The capital of France is Paris.\n"


def rust_output(example, folder):
    (folder / "main.rs").write_text(example)
    library = ["--extern", f"tensorweft={BUILT}/libtensorweft.rlib", "-L", f"dependency={BUILT}/deps"]
    output("rustc", "--edition=2024", "-Dwarnings", "main.rs", *library, folder=folder)
    return output(folder / "main", folder=folder)


@needs_the_rest
def test_the_rust_example(tmp_path):
    expected, (example,) = small_resnet(tmp_path), blocks("README.md", "rust")
    assert rust_output(example, tmp_path) == f"[{expected}]\n"


@needs_the_rest
def test_the_library_s_example_generates_tokens(tmp_path):
    """Each token is 40 below the last, so the example's prompt leads to its stop token."""
    text = """(int64[1, n] input_ids) => (float[1, n, 4000] logits) {
        ids = Cast<to = 1>(input_ids) last = Unsqueeze(ids, axis) gaps = Sub(last, followed)
        far = Abs(gaps) logits = Mul(far, sharpness)
    }"""
    weights = {"axis": np.int64([2]), "followed": np.arange(40, 4040, dtype=np.float32), "sharpness": np.float32([-50])}
    (tmp_path / "smollm2").mkdir()
    onnx.save(written(text, **weights).model, tmp_path / "smollm2/model.onnx")
    (example,) = (block for block in blocks("docs/library.md", "rust") if "token_generator" in block)
    assert rust_output(example, tmp_path) == "242 202 162 122 82 42 "


@needs_the_rest
def test_the_rust_example_of_pipelines(tmp_path):
    shutil.copy(SAMPLES / "cat.png", tmp_path)
    shutil.copy(SAMPLES / "speech.wav", tmp_path / "talk.wav")
    recorded = json.loads(SAMPLES.with_name("pipelines.json").read_text())
    example, *_ = blocks("docs/pipelines.md", "rust")
    score, label, heard = rust_output(example, tmp_path).splitlines()
    assert float(score) == pytest.approx(recorded["one pair"]["score"], abs=1e-5)
    assert json.loads(label) == recorded["picture"][0]["label"]
    assert json.loads(heard) == recorded["plain speech"][0]["text"]


@needs_the_rest
def test_the_python_example(tmp_path):
    expected, (example,) = small_resnet(tmp_path), blocks("README.md", "python")
    assert output(sys.executable, "-c", example, folder=tmp_path) == f"{expected}\n"


def test_each_call_of_weft_has_flags_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    calls = {found[1] for line in lines if (found := re.search(r"(?:^| |/)weft (?!--)([^>#&|]*)", line))}
    assert len(calls) > 20
    for call in calls:
        # What comes before it is parsed first.
        output(os.environ["WEFT"], *shlex.split(re.sub(r'"?\$[\w{}]+"?', "1", call)), "--help")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], target


def test_bash_completes_commands_and_flags():
    script = 'source <("$WEFT" completions bash); COMP_WORDS=(weft "$@"); COMP_CWORD=$#'
    script += '; _weft weft "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
    assert output("bash", "-c", script, "bash", "insp") == "inspect\n"
    assert output("bash", "-c", script, "bash", "bench", "--prof") == "--profile\n"
