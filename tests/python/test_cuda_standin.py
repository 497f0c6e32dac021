"""`weft` on the stand-in for NVIDIA's driver, which `cargo test` builds from tests/standin/cuda."""

import json
import re
from pathlib import Path

import onnx
import pytest
from classifiers import classifier, stripes
from test_conformance import KNOWN, NODE_CASES, not_passed
from test_real_models import MODELS
from token_loop import assert_warm_tokens_stay_on_the_device

ADD = NODE_CASES / "test_add"


def test_cards_are_listed_and_ranked_first(on_standin):
    devices = json.loads(on_standin("devices", "--json", cards="6.1,7.5,9.0", visible="2,0").stdout)["devices"]
    assert [(card["id"], card["name"]) for card in devices[1:3]] == [
        ("cuda:0", "Stand-in sm_90"),
        ("cuda:1", "Stand-in sm_61"),
    ]
    assert "cuda:0" in on_standin("check", ADD).stderr


def test_asking_for_the_cpu_does_not_call_the_driver(on_standin):
    assert "trace: cuInit" in on_standin("check", ADD, "--device", "cuda", trace=1).stderr
    assert "trace: " not in on_standin("check", ADD, "--device", "cpu", trace=1).stderr


def test_doctor_holds_a_card_to_a_requirement(on_standin):
    assert "cuda: usable" in on_standin("doctor", "--min-compute-capability", "7.5", cards="7.5").stdout
    refused = on_standin("doctor", "--min-compute-capability", "8.0", cards="7.5", status=3)
    assert "has compute capability 7.5, and 8.0 is required" in refused.stderr


@pytest.mark.parametrize(
    "settings, reason, remedy",
    [
        ({"fault": "stub"}, "is a CUDA toolkit's stub", "LD_LIBRARY_PATH"),
        ({"fault": "no-compiler"}, "libnvidia-ptxjitcompiler.so.1", "from the host"),
        ({"fault": "mismatch"}, "does not match its kernel module", "restart"),
        ({"version": 10020}, "too old: it serves CUDA 10.2", "version 470"),
        ({"cards": "3.7"}, "compute capability 3.7", "wgpu"),
        ({"cards": ""}, "finds no GPU", ""),
        ({"visible": ""}, "finds no GPU", ""),
        ({"fault": "lost-after-0"}, "the device was lost", "dmesg"),
    ],
)
def test_a_fault_has_a_reason_and_a_remedy(on_standin, settings, reason, remedy):
    report = json.loads(on_standin("doctor", "--require", "cuda", "--json", status=3, **settings).stdout)
    (cuda,) = (backend for backend in report["backends"] if backend["name"] == "cuda")
    assert not cuda["usable"] and reason in cuda["reason"] and remedy in cuda["help"]
    refused = on_standin("check", ADD, "--device", "cuda", status=3, **settings)
    assert reason in refused.stderr and "help: " in refused.stderr
    # `auto` takes another device, and says why.
    assert reason in on_standin("check", ADD, **settings).stderr


def test_out_of_memory_names_both_sizes(on_standin, tmp_path):
    model = tmp_path / "relu.onnx"
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), model)
    done = on_standin("bench", model, "--shape", "x=524288", "--device", "cuda", memory=1 << 20, status=2)
    assert "asked for 2097152 bytes (2.0 MiB), with 1048576 bytes (1.0 MiB) free" in done.stderr


def test_a_card_lost_in_mid_run_exits_3(on_standin):
    for command in [("bench", ADD / "model.onnx", "--runs", 50), ("selftest", "--family", "views")]:
        assert "the device was lost" in on_standin(*command, "--device", "cuda", fault="lost-after-20", status=3).stderr


def test_the_selftest_passes_and_can_fail(on_standin):
    command = ("selftest", "--device", "cuda", "--family", "softmax", "--json")
    assert json.loads(on_standin(*command).stdout)["passed"] == 1
    assert json.loads(on_standin(*command, edit="div.rn.f32|div|mul", status=1).stdout)["failed"] == 1


def test_auto_passes_over_a_card_that_gives_wrong_answers(on_standin):
    assert "cuda:0 failed the known-answer kernel" in on_standin("check", ADD, edit="add.rn.f32|add|sub").stderr


def test_wrong_matrix_instructions_are_not_used_and_fail_the_selftest(on_standin, tmp_path):
    junit = tmp_path / "out.xml"
    command = ("selftest", "--device", "cuda", "--family", "matrix_products", "--seconds", 0, "--junit", junit)
    assert json.loads(on_standin(*command, "--json").stdout)["failed_checks"] == []
    done = on_standin(*command, "--json", fault="wrong-matrices", status=1)
    assert "failed their known-answer check, so the plain kernels run" in done.stderr
    report = json.loads(done.stdout)
    assert report["failed"] == 0 and len(report["failed_checks"]) == 2
    assert 'name="known_answers"' in junit.read_text() and 'failures="1"' in junit.read_text()
    assert "2 known-answer checks failed" in on_standin(*command, fault="wrong-matrices", status=1).stdout


def test_bench_lists_the_fast_paths_that_failed(on_standin):
    command = ("bench", "matmul", "--size", 64, "--precision", "f16", "--runs", 1, "--device", "cuda", "--json")
    assert json.loads(on_standin(*command).stdout)["failed_checks"] == []
    report = json.loads(on_standin(*command, fault="wrong-matrices").stdout)
    (failed,) = report["failed_checks"]
    assert "f16 matmul" in failed and report["check"]["passed"]


def test_a_large_matmul_takes_wgmma_on_hopper_alone(on_standin, tmp_path):
    model = tmp_path / "dense.onnx"
    text = "g (float16[n, 64] x, float16[64, 512] w) => (y) { y = MatMul(x, w) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> ' + text), model)

    def kernel(rows, *flags, **settings):
        done = on_standin("inspect", model, "--shape", f"x={rows}x64", "--json", *flags, **settings)
        (launch,) = json.loads(done.stdout)["launches"]
        return launch["kernel"].rsplit("_", 1)[0]

    emit = ("--emit", "ptx", "--out", tmp_path / "kernels", "--target")
    assert kernel(4096, "--device", "cuda", cards="9.0") == kernel(4096, *emit, "sm_90a") == "matmul_wgmma"
    assert kernel(4096, *emit, "sm_90") == kernel(256, *emit, "sm_90a") == "matmul_mma"


@pytest.mark.parametrize("dtype", ["float16", "float"])
def test_causal_attention_skips_about_half_of_its_blocks(on_standin, tmp_path, dtype):
    def loaded_bytes(causal):
        ports = ", ".join(f"{dtype}[1, 1, 1024, 32] {name}" for name in "qkv")
        text = f"g ({ports}) => (y) {{ y = Attention <is_causal = {causal}> (q, k, v) }}"
        onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 23]> ' + text), tmp_path / "m.onnx")
        done = on_standin("compare", tmp_path / "m.onnx", "--device", "cuda", count=1)
        return max(map(int, re.findall(r"(\d+) bytes loaded", done.stderr)))

    share = loaded_bytes(1) / loaded_bytes(0)
    print(f"causal attention loads {share:.0%} of the bytes")
    assert 0.5 < share < 0.6


def test_tuned_tilings_are_kept_for_their_card_and_sizes(on_standin, tmp_path):
    model = tmp_path / "dense.onnx"
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 256] x, float[256, 8] w) => (y) { y = MatMul(x, w) }'
    onnx.save(onnx.parser.parse_model(text), model)

    def report(command, rows=6, **settings):
        flags = ("--shape", f"x={rows}x256", "--device", "cuda", "--json")
        return json.loads(on_standin(command, model, *flags, cache=tmp_path, **settings).stdout)

    def launches(**settings):
        return [launch["kernel"].rsplit("_", 1)[0] for launch in report("inspect", **settings)["launches"]]

    tuned = report("tune")
    (product,) = tuned["products"]
    assert (product["product"], product["wrong"]) == ("matmul f32[≤8, 256] f32[256, 8]", [])
    # Row by row and two tiles, each whole and with K split, of which one is the usual tiling.
    assert product["tried"] == 5
    file = Path(tuned["file"])
    saved = json.loads(file.read_text())
    assert saved["tilings"].get(product["product"]) == product["tiling"]

    # Which tiling wins depends on the clock, so the rest goes by one that is written in.
    file.write_text(json.dumps(saved | {"tilings": {product["product"]: "rows/2"}}))
    assert launches() == launches(rows=8) == ["gemv", "reduce"]
    assert launches(rows=9) == launches(cards="9.0") == launches(version=12080) == ["matmul"]
    assert report("bench")["tuned_products"] == 1

    for damaged in ["{", saved | {"version": 2}, saved | {"tilings": {product["product"]: "rows/0"}}]:
        file.write_text(damaged if isinstance(damaged, str) else json.dumps(damaged))
        assert f"{file} are not used" in on_standin("check", ADD, "--device", "cuda", cache=tmp_path).stderr


def test_a_tiling_that_gives_a_wrong_answer_is_not_kept(on_standin, tmp_path):
    command = ("tune", "matmul", "--size", 12, "--repeat", 1, "--device", "cuda", "--json")
    # Of these kernels, only the GEMV multiplies without adding.
    done = on_standin(*command, cache=tmp_path, edit="mul.rn.f32|mul|add", status=1)
    (product,) = json.loads(done.stdout)["products"]
    assert product["wrong"] == ["rows/1"] and product["tiling"] != "rows/1"


def test_tuning_says_when_there_is_nothing_to_do_or_nowhere_to_keep_it(on_standin, tmp_path):
    assert "nothing to tune on cpu" in on_standin("tune", "matmul", "--size", 8, "--device", "cpu").stdout
    assert "nothing to tune on cuda:0" in on_standin("tune", "copy", "--size", 8, "--device", "cuda").stdout
    (tmp_path / "file").touch()
    refused = on_standin("tune", "matmul", "--size", 8, "--device", "cuda", cache=tmp_path / "file", status=2)
    assert "set WEFT_CACHE_DIR" in refused.stderr


def test_the_selftest_checks_replayed_graphs(on_standin):
    command = ("selftest", "--device", "cuda", "--family", "warm_runs")
    # Four cases, fused and unfused, each replayed at least three times.
    assert on_standin(*command, trace=1).stderr.count("trace: cuGraphLaunch") >= 24
    on_standin(*command, "--tf32")
    assert "4 wrong" in on_standin(*command, fault="stale-graphs", status=1).stdout


def test_training_gives_the_losses_of_the_cpu(on_standin, tmp_path):
    flags = (
        "train",
        classifier(tmp_path / "net.onnx"),
        "--data",
        stripes(tmp_path / "data.npz", count=96),
        "--epochs",
        3,
    )
    cuda, cpu = (
        json.loads(on_standin(*flags, "--device", device, "--json").stdout)["history"] for device in ["cuda", "cpu"]
    )
    assert cuda == [pytest.approx(epoch, abs=1e-4) for epoch in cpu]


@pytest.mark.full
def test_only_the_known_node_cases_fail(on_standin):
    report = json.loads(on_standin("check", NODE_CASES, "--device", "cuda", "--json", status=None).stdout)
    assert not_passed(report).keys() == KNOWN


@pytest.mark.full
def test_minilm_is_right(on_standin):
    (case,) = json.loads(on_standin("check", MODELS / "minilm", "--device", "cuda", "--json").stdout)["cases"]
    assert (case["status"], case["data_sets"], case["host_ops"]) == ("passed", 2, 0)


def test_a_warm_token_is_one_graph_launch(on_standin, tmp_path):
    def generate(*args):
        return json.loads(on_standin("generate", *args, "--device", "cuda", "--json").stdout)

    assert_warm_tokens_stay_on_the_device(generate, tmp_path, 1)


def test_the_selftest_reaches_every_tile_and_sees_a_fault_in_one(on_standin):
    command = ("selftest", "--device", "cuda", "--family", "every_tile", "--seconds", 0, "--json")
    tiles = json.loads(on_standin(*command, cards="9.0").stdout)["tiles"]
    assert {"wgmma 128x256", "wgmma 128x64", "mma 64x64", "mma 32x32", "fma 128x256", "fma 16x32"} <= set(tiles)
    (family,) = json.loads(on_standin(*command, edit="add.rn.f32|add|sub", status=1).stdout)["families"]
    assert family["failures"][0].startswith("as ")
    assert "tests a GPU's tiles" in on_standin("selftest", "--device", "cpu", "--family", "every_tile", status=2).stderr


def test_the_selftest_reaches_wgmma_at_production_sizes(on_standin):
    command = ("selftest", "--device", "cuda", "--family", "production_sizes", "--seconds", 0, "--json")
    assert json.loads(on_standin(*command, cards="9.0", cores=132).stdout)["tiles"] == [
        "wgmma 128x128",
        "wgmma 128x256",
    ]
