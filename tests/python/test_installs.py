"""The command and the crate, installed outside the checkout from its last commit, each run the real ResNet-50."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import onnx
import pytest
from manual import ROOT, blocks, class_of_grey
from test_real_models import MODELS

URL = ROOT.resolve().as_uri()
# They share one folder for what they build, so the crates that they depend on are compiled once.
BUILT = Path(os.environ.get("WEFT", "")).resolve().parents[1] / "installs"


def output(*command, folder):
    env = {**os.environ, "CARGO_TARGET_DIR": str(BUILT)}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def assert_runs_the_readme_s_example(folder, dependency):
    """In a new crate, which has no lock file and so takes the newest of every dependency."""
    (folder / "src").mkdir()
    (folder / "src/main.rs").write_text(blocks("README.md", "rust")[0])
    (folder / "Cargo.toml").write_text(f'[package]\nname = "app"\nedition = "2024"\n[dependencies]\n{dependency}')
    (folder / "resnet50.onnx").symlink_to(MODELS / "resnet50/model.onnx")
    assert output("cargo", "run", folder=folder) == f"[{class_of_grey(onnx.load(folder / 'resnet50.onnx'))}]\n"


def test_the_library_has_none_of_the_command_s_dependencies():
    def needs(package, *options):
        command = ["cargo", "tree", "--locked", "--edges=normal", "--prefix=none", "-p", package, *options]
        return {line.split()[0] for line in output(*command, folder=ROOT).splitlines()}

    cli_only = {"clap", "clap_complete", "tensorweft-cases", "ureq"}
    of_pipelines = {"minijinja", "tokenizers"}
    assert cli_only | of_pipelines <= needs("tensorweft-cli")
    assert not (cli_only | {"cc", "mpi", "pyo3"}) & needs("tensorweft")
    assert not of_pipelines & needs("tensorweft", "--no-default-features")


@pytest.mark.full
def test_cargo_installs_the_command_from_git(tmp_path):
    output("cargo", "install", "--locked", "--git", URL, "tensorweft-cli", "--root", tmp_path, folder=tmp_path)
    assert [path.name for path in (tmp_path / "bin").iterdir()] == ["weft"]
    report = output("bin/weft", "check", MODELS / "resnet50", "--json", folder=tmp_path)
    assert json.loads(report)["passed"] == 1


@pytest.mark.full
def test_a_crate_depends_on_it_by_git(tmp_path):
    assert_runs_the_readme_s_example(tmp_path, f'tensorweft.git = "{URL}"')


@pytest.mark.full
def test_a_crate_depends_on_its_packages(tmp_path):
    members = json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1", folder=ROOT))["packages"]
    versions = {member["name"]: member["version"] for member in members if member["publish"] != []}
    chosen = [f"--package={name}" for name in versions]
    output("cargo", "package", "--locked", "--no-verify", "--allow-dirty", *chosen, folder=ROOT)
    lines = [f'tensorweft = "{versions["tensorweft"]}"', "[patch.crates-io]"]
    for name, version in versions.items():
        with tarfile.open(BUILT / f"package/{name}-{version}.crate") as package:
            package.extractall(tmp_path / "crates", filter="data")
        assert "MIT" in (tmp_path / f"crates/{name}-{version}/LICENSE-MIT").read_text()
        lines.append(f'{name}.path = "../crates/{name}-{version}"')
    (tmp_path / "app").mkdir()
    assert_runs_the_readme_s_example(tmp_path / "app", "\n".join(lines))
