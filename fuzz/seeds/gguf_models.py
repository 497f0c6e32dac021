"""Seeds for the target `gguf`: each family, small enough for the fuzzer to reach its header."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/python"))

import gguf_files

if __name__ == "__main__":
    corpus = Path(sys.argv[1], "gguf")
    corpus.mkdir(parents=True, exist_ok=True)
    vars(gguf_files).update(WIDTH=32, HEADS=2, KV_HEADS=1, HEAD_SIZE=16, CONTEXT=8)
    formats = ["Q4_0", "Q5_1", "Q8_0", "IQ4_NL", "F16"]
    for number, (name, (family, options)) in enumerate(gguf_files.VARIANTS.items()):
        tokenizer = gguf_files.TOKENIZERS[-1 - number % 2]
        gguf_files.write(corpus / name, family, formats[number % 5], "Q4_1", tokenizer=tokenizer, layers=1, **options)
