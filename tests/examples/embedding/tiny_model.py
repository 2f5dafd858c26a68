"""Writes a small BERT with random weights, as a sentence-transformers folder. Its sizes are no
multiples of any tile's, so that every kernel meets its edges.

As a command, `tiny_model.py FOLDER` writes for the GPU kit: FOLDER/model, a request's body in
request.json, and in expected.txt the reference's vectors for it, one number a line."""

import json
import string
import struct
import sys
from pathlib import Path

import numpy

from reference import Reference

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + string.digits + "ßøıσςοδие\u1112\u1161\u11abかكتبक\u093e\ufb01ɤ"
WORDS = "the quick brown fox cafe un ##aff ##able ##a ##affa hello world 中 文 \u8c48 😀 € — 。 ¿"
VOCABULARY = list(dict.fromkeys([*SPECIALS, *string.punctuation, *LETTERS, *WORDS.split(),
                                 *("##" + letter for letter in LETTERS + "€")]))
MAX_LENGTH = 72
POOLINGS = ("mean_tokens", "cls_token", "max_tokens", "mean_sqrt_len_tokens")
FORMATS = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int64": "I64", "int8": "I8"}

TEXTS = ["The quick brown fox.", "", "hello", "Unaffable café, 中文 😀!",
         "a b " * 15, "c d " * 15 + "e", "hello world, " * 100]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def write_tensors(path, tensors):
    """Replaces the file in one step. uint16 stands for bfloat16, which numpy lacks."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, tensor in sorted(tensors.items()):
        header[name] = {"dtype": FORMATS[tensor.dtype.name], "shape": tensor.shape,
                        "data_offsets": [len(data), len(data) + tensor.nbytes]}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    path.with_suffix(".new").write_bytes(struct.pack("<Q", len(text)) + text + data)
    path.with_suffix(".new").rename(path)


def make_tensors(config, seed):
    rng, tensors = numpy.random.RandomState(seed), {}
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    positions = config["max_position_embeddings"]

    def add(name, *shape, spread=0.2, mean=0):
        tensors[name] = rng.normal(mean, spread, shape).astype("<f4")

    def dense(name, outputs, inputs):
        add(f"{name}.weight", outputs, inputs, spread=1.5 / inputs**0.5)
        add(f"{name}.bias", outputs)

    def norm(name):
        add(f"{name}.LayerNorm.weight", hidden, mean=1)
        add(f"{name}.LayerNorm.bias", hidden)

    for name, rows in ("word", len(VOCABULARY)), ("position", positions), ("token_type", 2):
        add(f"embeddings.{name}_embeddings.weight", rows, hidden)
    norm("embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            dense(f"{layer}.attention.{part}", hidden, hidden)
        dense(f"{layer}.intermediate.dense", inner, hidden)
        dense(f"{layer}.output.dense", hidden, inner)
        norm(f"{layer}.attention.output")
        norm(f"{layer}.output")
    return tensors


def tokenizer_file():
    added = [{"id": index, "content": token, "special": True, "single_word": False, "lstrip": False,
              "rstrip": False, "normalized": False} for index, token in enumerate(SPECIALS)]
    return {"version": "1.0", "added_tokens": added,
            "truncation": {"max_length": 16, "strategy": "LongestFirst", "stride": 0},
            "normalizer": {"type": "BertNormalizer", "clean_text": True, "lowercase": True,
                           "handle_chinese_chars": True, "strip_accents": None},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
            "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                      "max_input_chars_per_word": 100,
                      "vocab": {piece: index for index, piece in enumerate(VOCABULARY)}}}


def write(folder, seed=1, hidden=70, heads=2, inner=100, layers=2, pooling="mean_tokens",
          normalize=True, convert=lambda tensor: tensor, max_length=MAX_LENGTH):
    """Returns its reference."""
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": hidden,
              "num_attention_heads": heads, "intermediate_size": inner, "num_hidden_layers": layers,
              "vocab_size": len(VOCABULARY), "max_position_embeddings": max_length + 8,
              "type_vocab_size": 2, "layer_norm_eps": 1e-3}
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "config.json": config,
        "modules.json": [{"idx": index, "name": str(index), "path": path,
                          "type": f"sentence_transformers.models.{kind}"}
                         for index, (path, kind) in enumerate(modules[:2 + normalize])],
        "1_Pooling/config.json": {"word_embedding_dimension": hidden} | {
            f"pooling_mode_{mode}": mode == pooling for mode in POOLINGS},
        "sentence_bert_config.json": {"max_seq_length": max_length, "do_lower_case": False},
        "tokenizer_config.json": {"do_lower_case": True, "tokenizer_class": "BertTokenizer",
                                  "model_max_length": 10**30},
        "tokenizer.json": tokenizer_file()}
    for name, value in files.items():
        write_json(folder / name, value)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", "utf-8")
    tensors = {name: convert(tensor) for name, tensor in make_tensors(config, seed).items()}
    ids = numpy.arange(max_length + 8, dtype="<i8")[None]
    write_tensors(folder / "model.safetensors", tensors | {"embeddings.position_ids": ids})
    return Reference(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: tiny_model.py FOLDER")
    kit = Path(sys.argv[1])
    numpy.savetxt(kit / "expected.txt", write(kit / "model").vectors(TEXTS).ravel(), "%.8f")
    write_json(kit / "request.json", {"input": TEXTS})
