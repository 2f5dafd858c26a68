"""A Llama folder's tokenizer and forward pass in plain Python and numpy, in 32-bit floats. It
shares no code or method with the server."""

import json
import re
import unicodedata

import numpy

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + index) for index, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))}
BYTES = {letter: byte for byte, letter in SPELLING.items()}
# GPT-2's pattern, for a text in which kind() has replaced each character.
WORDS = re.compile(r"'s|'t|'re|'ve|'m|'ll|'d| ?[a-z]+| ?0+| ?['.]+|\s+(?!\S)|\s+")


def kind(character):
    category = unicodedata.category(character)[0]
    if character in "' strevmld":
        return character
    if category == "Z" or character in "\t\n\v\f\r\x85":
        return "\n"
    return {"L": "a", "N": "0"}.get(category, ".")


def spell(text):
    return "".join(SPELLING[byte] for byte in text.encode())


def read_tensors(path):
    data = path.read_bytes()
    start, tensors = 8 + int.from_bytes(data[:8], "little"), {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            raw = numpy.frombuffer(data[start + begin:start + end],
                                   {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[entry["dtype"]])
            floats = (raw.astype("<u4") << 16).view("<f4") if raw.dtype == "<u2" else raw
            tensors[name] = floats.astype("f4").reshape(entry["shape"])
    return tensors


class Reference:
    """system is the template's default message. digits is the pattern of a Digits step."""

    def __init__(self, folder, system=None, digits="0"):
        tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
        self.config = json.loads((folder / "config.json").read_text("utf-8"))
        self.tensors = read_tensors(folder / "model.safetensors")
        self.system, self.digits = system, digits
        self.controls = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        self.ids = {name: index for name, index in tokenizer["model"]["vocab"].items()
                    if name not in self.controls}
        self.ranks = {tuple(merge.split(" ")): rank
                      for rank, merge in enumerate(tokenizer["model"]["merges"])
                      if merge.replace(" ", "") in self.ids}
        self.pieces = {index: bytes(map(BYTES.get, name)) for name, index in self.ids.items()}

    def merge(self, word):
        parts = [letter for letter in spell(word) if letter in self.ids]
        while ranked := [(self.ranks[pair], index)
                         for index, pair in enumerate(zip(parts, parts[1:])) if pair in self.ranks]:
            index = min(ranked)[1]
            parts[index:index + 2] = [parts[index] + parts[index + 1]]
        return [self.ids[part] for part in parts]

    def tokenize(self, text):
        kinds = "".join(map(kind, text))
        return [token for part in re.finditer(f"{self.digits}|[^0]+", kinds)
                for word in WORDS.finditer(kinds, *part.span())
                for token in self.merge(text[word.start():word.end()])]

    def prompt(self, messages):
        start, end, ids = self.controls["<|im_start|>"], self.controls["<|im_end|>"], []
        if self.system and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self.system}, *messages]
        for message in messages:
            ids += [start, *self.tokenize(f"{message['role']}\n{message['content']}"),
                    end, *self.tokenize("\n")]
        return [*ids, start, *self.tokenize("assistant\n")]

    def norm(self, x, name):
        mean = (x * x).mean(-1, keepdims=True)
        return x / numpy.sqrt(mean + self.config["rms_norm_eps"]) * self.tensors[f"{name}.weight"]

    def attend(self, x, name, past):
        count, earlier = self.config["num_attention_heads"], past.get(name)
        q, k, v = (x @ self.tensors[f"{name}.{part}_proj.weight"].T for part in "qkv")
        size = q.shape[1] // count
        q, k, v = (each.reshape(len(x), -1, size).swapaxes(0, 1) for each in (q, k, v))
        positions = numpy.arange(len(x)) + (earlier[0].shape[1] if earlier else 0)
        angles = numpy.outer(positions, self.config["rope_theta"] ** (-numpy.r_[:size:2] / size))
        cos, sin = (numpy.tile(turn(angles), 2).astype("f4") for turn in (numpy.cos, numpy.sin))
        q, k = (a * cos + numpy.concatenate([-a[..., size // 2:], a[..., :size // 2]], -1) * sin
                for a in (q, k))
        past[name] = [numpy.concatenate(both, 1) for both in zip(earlier, (k, v))] if earlier \
            else (k, v)
        k, v = (each.repeat(count // len(each), 0) for each in past[name])
        scores = q @ k.swapaxes(1, 2) / size**0.5
        scores[:, numpy.arange(k.shape[1]) > positions[:, None]] = -numpy.inf
        weights = numpy.exp(scores - scores.max(-1, keepdims=True))
        mixed = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(x), -1)
        return mixed @ self.tensors[f"{name}.o_proj.weight"].T

    def logits(self, ids, past):
        """After the last of ids. past has the keys and values of the tokens before them."""
        words = self.tensors["model.embed_tokens.weight"]
        x = words[ids]
        for layer in (f"model.layers.{i}" for i in range(self.config["num_hidden_layers"])):
            normed = self.norm(x, f"{layer}.input_layernorm")
            x = x + self.attend(normed, f"{layer}.self_attn", past)
            normed = self.norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (normed @ self.tensors[f"{layer}.mlp.{part}_proj.weight"].T
                        for part in ("gate", "up"))
            gated = gate * (1 + numpy.tanh(gate / 2)) / 2 * up
            x = x + gated @ self.tensors[f"{layer}.mlp.down_proj.weight"].T
        return self.tensors.get("lm_head.weight", words) @ self.norm(x[-1], "model.norm")

    def greedy(self, messages, most):
        """The answer's ids, with the one that ends it."""
        ids, past, answer = self.prompt(messages), {}, []
        while len(answer) < most and self.controls["<|im_end|>"] not in answer[-1:]:
            ids = [int(self.logits(ids, past).argmax())]
            answer += ids
        return answer

    def text(self, ids):
        return b"".join(self.pieces.get(token, b"") for token in ids).decode(errors="replace")

    def answer(self, messages, most):
        return self.text(self.greedy(messages, most))
