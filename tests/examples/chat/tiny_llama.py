"""Writes a small Llama with random weights, as a Hugging Face folder. Its answers depend on every
token before them, and do not end by themselves.

As a command, `tiny_llama.py FOLDER` writes for the GPU kit: FOLDER/model, requests' bodies in
request-N.json, and in expected-N.txt the reference's answer to each."""

import json
import string
import sys
from pathlib import Path

import numpy

from llama_reference import SPELLING, Reference, spell

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "END"]
SYSTEM = "Be brief."
TEMPLATE = (
    "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}"
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}")
# Each is merged from its first byte on. Some cross the bounds of words, so must never be made.
MERGED = ["he", " t", " the", "aa", "  ", "\n\n", "user", "system", "assistant", "Be", " brief",
          "12", " 1", "'s", "'ll", "é", "中", "😀", "e.", "a'", "!!", " \u180e", "END", "\xa0 "]
FORMATS = {"float32": "F32", "float16": "F16", "uint16": "BF16"}
QUESTIONS = ["Hello there", "the café's 12 aaaaa 中😀!!", "", "What is the time? " * 5]


def user(text):
    return [{"role": "user", "content": text}]


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def write_tensors(path, tensors):
    """uint16 stands for bfloat16, which numpy lacks."""
    header, data = {}, b""
    for name, tensor in sorted(tensors.items()):
        header[name] = {"dtype": FORMATS[tensor.dtype.name], "shape": tensor.shape,
                        "data_offsets": [len(data), len(data) + tensor.nbytes]}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def tokenizer_file():
    """As in SmolLM2, a byte may have no token."""
    merges = [*dict.fromkeys(f"{word[:end]} {word[end]}" for word in map(spell, MERGED)
                             for end in range(1, len(word))), "aa aa", "Ġt he"]
    names = dict.fromkeys([*CONTROLS, *(SPELLING[byte] for byte in range(256) if byte != 4),
                           *(merge.replace(" ", "") for merge in merges)])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True,
                  "use_regex": True}
    return {"version": "1.0", "normalizer": None, "decoder": byte_level,
            "added_tokens": [{"id": index, "content": name, "special": True, "single_word": False,
                              "lstrip": False, "rstrip": False, "normalized": False}
                             for index, name in enumerate(CONTROLS)],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Digits", "individual_digits": True}, byte_level]},
            "model": {"type": "BPE", "unk_token": None, "merges": merges,
                      "vocab": {name: index for index, name in enumerate(names)}}}


def make_tensors(config, spoken):
    """The model makes only the ids in spoken, when it is greedy."""
    rng, tensors, hidden = numpy.random.RandomState(1), {}, config["hidden_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"]
                     for kind in ("attention", "key_value"))
    inner, count = config["intermediate_size"], config["vocab_size"]

    def add(name, *shape, spread=1.5):
        tensors[f"{name}.weight"] = (rng.normal(0, spread / shape[1]**0.5, shape) if shape[1:] else
                                     rng.normal(1, 0.2, shape)).astype("<f4")

    add("model.embed_tokens", count, hidden, spread=3)
    add("model.norm", hidden)
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        for name, *shape in (("input_layernorm", hidden), ("post_attention_layernorm", hidden),
                             ("self_attn.q_proj", queries, hidden),
                             ("self_attn.k_proj", keys, hidden), ("self_attn.v_proj", keys, hidden),
                             ("self_attn.o_proj", hidden, queries),
                             ("mlp.gate_proj", inner, hidden), ("mlp.up_proj", inner, hidden),
                             ("mlp.down_proj", hidden, inner)):
            add(f"{layer}.{name}", *shape)
    if not config["tie_word_embeddings"]:
        add("lm_head", count, hidden, spread=3)
        tensors["lm_head.weight"][sorted({*range(count)} - {*spoken})] = 0
    return tensors


def write(folder, letters=None, convert=lambda tensor: tensor, **changes):
    """Returns its reference. Its greedy answers have only the bytes in letters."""
    tokenizer = tokenizer_file()
    ids = tokenizer["model"]["vocab"]
    config = {"model_type": "llama", "hidden_act": "silu", "hidden_size": 80,
              "intermediate_size": 112, "num_hidden_layers": 2, "num_attention_heads": 4,
              "num_key_value_heads": 2, "head_dim": 48, "vocab_size": len(ids) + 3,
              "max_position_embeddings": 160, "rms_norm_eps": 0.01, "rope_theta": 500,
              "rope_scaling": None, "tie_word_embeddings": False, "eos_token_id": 2} | changes
    spoken = [ids[SPELLING[byte]] for byte in letters] if letters else \
        range(len(CONTROLS), config["vocab_size"])
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", {"chat_template": TEMPLATE})
    write_tensors(folder / "model.safetensors",
                  {name: convert(tensor) for name, tensor in make_tensors(config, spoken).items()})
    return Reference(folder, SYSTEM)


def write_for_the_kit(folder):
    reference = write(folder / "model", string.ascii_letters.encode())
    for index, question in enumerate(QUESTIONS):
        write_json(folder / f"request-{index}.json",
                   {"messages": user(question), "max_tokens": 40, "temperature": 0, "stream": True})
        (folder / f"expected-{index}.txt").write_text(reference.answer(user(question), 40))


if __name__ == "__main__":
    write_for_the_kit(Path(sys.argv[1]))
