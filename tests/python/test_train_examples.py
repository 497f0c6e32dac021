"""`weft train` on tables of texts and folders of images."""

import csv
import io
import json
import os
import subprocess

import numpy as np
import pytest
import tensorweft as tw
from PIL import Image
from tiny_checkpoints import WORDS, bert, vit

FILLERS = ["the film", 'very, "very"', "the café;\nfilm", "film film the very"]
ROWS = [
    (f"{start} {word} {end}", label)
    for word, label in [("good", "yes"), ("bad", "no")]
    for start in FILLERS
    for end in FILLERS
]
QUICKLY = ["--epochs", 40, "--batch", 8, "--lr", 0.01, "--device", "cpu"]


def as_csv(header=("text", "label"), rows=ROWS, **dialect):
    file = io.StringIO(newline="")
    csv.writer(file, **dialect).writerows([header, *rows])
    return file.getvalue()


def as_objects():
    return [{"id": number, "sentence": text, "label": label} for number, (text, label) in enumerate(ROWS)]


FILES = {
    "excel.csv": as_csv(("Text", "Label")).encode("utf-8-sig") + b",\r\n",
    "european.csv": as_csv(delimiter=";").encode("cp1252"),
    "unicode.txt": as_csv(delimiter="\t").encode("utf-16"),
    "pandas.csv": as_csv(
        ("", "comment", "label"), [(at, *row) for at, row in enumerate(ROWS)], lineterminator="\n"
    ).encode(),
    "lines.jsonl": "\n\n".join(map(json.dumps, as_objects())).encode(),
    "list.json": json.dumps(as_objects(), indent=1).encode(),
}


@pytest.fixture(scope="module")
def base(folder):
    return bert(folder / "base")


def refusal(*args):
    done = subprocess.run(
        [os.environ["WEFT"], "train", *map(str, args), "--device", "cpu"], capture_output=True, text=True
    )
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_every_form_of_a_table_holds_the_same_examples(weft, base, tmp_path):
    losses = set()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
        losses.add(weft("train", base, "--data", tmp_path / name, "--device", "cpu")["history"][0]["loss"])
    assert len(losses) == 1


@pytest.mark.parametrize("flags", [[], ["--lora", 4]])
def test_a_new_head_learns_and_is_saved_with_its_labels(weft, base, tmp_path, flags):
    data, saved = tmp_path / "data.csv", tmp_path / "saved"
    data.write_text(as_csv(), newline="")
    assert weft("train", base, "--data", data, "--save", saved, *QUICKLY, *flags)["test_accuracy"] == 1
    labels = json.loads((saved / "config.json").read_text())["id2label"]
    ids = np.array(
        [
            [WORDS.index(word) for word in ["[CLS]", "the", "film", word, "the", "film", "[SEP]"]]
            for word in ("good", "bad")
        ]
    )
    logits = tw.load(saved, "cpu").run({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[
        "logits"
    ]
    assert [labels[str(best)] for best in logits.argmax(1)] == ["yes", "no"]
    assert (saved / "adapter/adapter_model.safetensors").exists() == bool(flags)
    # The saved folder has the tokenizer, and its head is kept.
    assert (
        weft("train", saved, "--data", data, "--test-data", data, "--epochs", 0, "--device", "cpu")["test_accuracy"]
        == 1
    )


def test_fractions_for_pairs_are_regressed(weft, base, tmp_path):
    rows = [("the film", text, 0.75 if label == "yes" else -0.75) for text, label in ROWS]
    (tmp_path / "pairs.csv").write_text(as_csv(("sentence1", "sentence2", "score"), rows), newline="")
    report = weft("train", base, "--data", tmp_path / "pairs.csv", *QUICKLY)
    assert report["test_accuracy"] is None and report["test_loss"] < 0.1


def test_a_checkpoint_of_other_texts_is_refused(weft, base, tmp_path):
    flags = ["--data", tmp_path / "data.csv", "--logdir", tmp_path / "logs", "--lora", 2]
    flags[1].write_text(as_csv(), newline="")
    weft("train", base, *flags, "--device", "cpu")
    assert weft("train", base, *flags, "--epochs", 2, "--device", "cpu")["steps"] == 2
    flags[1].write_text(as_csv().replace("very", "the"), newline="")
    assert "data" in refusal(base, *flags, "--epochs", 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'text,label\n"good,yes\nbad,no\n', "line 2 has a quote that does not end"),
        ("a.csv", b"text,label\ngood,yes\nbad, very bad,no\n", "line 3 has 3 cells"),
        ("a.csv", b'text,label\n"good\nfilm",yes\nbad,\n', 'line 4: it has no "label"'),
        ("a.csv", b"good,yes\nbad,no\n", "no column of labels"),
        ("a.csv", b"title,body,label\ngood,film,yes\n", "--text-column"),
        ("a.csv", b"text,label\ngood,yes\nbad,yes\n", 'every example has the label "yes"'),
        ("a.csv", b"text,label\n", "it has no rows"),
        ("a.csv", "text,label\nхорошо,да\nплохо,нет\n".encode("cp1251"), "line 2 is not UTF-8"),
        ("a.jsonl", b'{"text": "good", "label": 1}\n{"text": "bad",\n', "line 2 is not JSON"),
        ("a.jsonl", b'{"text": "good", "label": [1, 2]}\n', 'line 1: its "label" is not one value'),
    ],
)
def test_a_bad_table_is_refused_with_its_line(base, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in refusal(base, "--data", tmp_path / name)


def test_the_model_is_not_saved_over(base, tmp_path):
    (tmp_path / "data.csv").write_text(as_csv(), newline="")
    assert "would overwrite the model" in refusal(base, "--data", tmp_path / "data.csv", "--save", base)


def test_images_are_classed_by_their_folders(weft, tmp_path):
    rng = np.random.default_rng(0)
    for part, count in [("train", 12), ("val", 3)]:
        for channel, colour in enumerate(["red", "green"]):
            (tmp_path / "data" / part / colour).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 100, (10 + number, 14, 3)) + 150 * np.eye(3)[channel]
                Image.fromarray(np.uint8(pixels)).save(tmp_path / "data" / part / colour / f"{number}.png")
    report = weft("train", vit(tmp_path / "base"), "--data", tmp_path / "data", "--save", tmp_path / "saved", *QUICKLY)
    assert (report["test_accuracy"], report["steps"]) == (1, 120)
    assert json.loads((tmp_path / "saved/config.json").read_text())["label2id"] == {"green": 0, "red": 1}


@pytest.mark.full
def test_a_chat_model_learns_an_answer(weft, tmp_path):
    question, answer = "Who is Weft?", "Weft is a purple otter."
    chat = {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}
    data, saved = tmp_path / "chat.jsonl", tmp_path / "saved"
    data.write_text(json.dumps(chat))
    flags = ["--lora", 8, "--lora-alpha", 32, "--lr", 0.003, "--epochs", 20, "--save", saved, "--device", "cpu"]
    weft(
        "train", "hf:HuggingFaceTB/SmolLM2-135M-Instruct/model.safetensors", "--data", data, "--test-data", data, *flags
    )
    assert weft("generate", saved, "--prompt", question, "--device", "cpu")["text"] == answer
