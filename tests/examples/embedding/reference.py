"""What sentence-transformers computes, in numpy and 64-bit floats. It shares no code with the
server, and takes its Unicode tables from Python."""

import json
import math
import re
import string
import struct
import unicodedata

import numpy

SPECIAL = r"(\[(?:PAD|UNK|CLS|SEP|MASK)\])"
IDEOGRAPH = ("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
             "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]")


def words(text):
    kept = ""
    for c in text:
        kind = unicodedata.category(c)
        if c in "\t\n\r" or kind[0] == "Z":
            kept += " "
        elif kind not in ("Cc", "Cf", "Co") and c != "\ufffd":
            kept += c
    spaced = ""
    for c in unicodedata.normalize("NFD", re.sub(IDEOGRAPH, r" \g<0> ", kept)):
        kind = unicodedata.category(c)
        if kind[0] == "P" or c in string.punctuation:
            spaced += f" {c} "
        elif kind != "Mn":
            spaced += c.lower()
    return [word for word in spaced.split(" ") if word]


def read_tensors(path):
    data = path.read_bytes()
    size, = struct.unpack_from("<Q", data)
    tensors = {}
    for name, entry in json.loads(data[8:8 + size]).items():
        if entry.get("dtype") in ("F32", "F16", "BF16"):
            begin, end = (8 + size + offset for offset in entry["data_offsets"])
            kind = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[entry["dtype"]]
            values = numpy.frombuffer(memoryview(data)[begin:end], kind)
            if entry["dtype"] == "BF16":
                values = (values.astype("<u4") << 16).view("<f4")
            tensors[name] = values.reshape(entry["shape"])
    return tensors


class Reference:
    def __init__(self, folder):
        def read(name):
            return json.loads((folder / name).read_text("utf-8"))
        self.config = read("config.json")
        self.vocabulary = read("tokenizer.json")["model"]["vocab"]
        self.max_length = read("sentence_bert_config.json")["max_seq_length"]
        self.pooling, = (key for key, on in read("1_Pooling/config.json").items() if on is True)
        self.normalize = len(read("modules.json")) == 3
        self.tensors = read_tensors(folder / "model.safetensors")

    def pieces(self, word):
        found, start = [], 0
        while start < len(word) <= 100:
            prefix = "##" if start else ""
            ends = [end for end in range(start + 1, len(word) + 1)
                    if prefix + word[start:end] in self.vocabulary]
            if not ends:
                break
            found.append(prefix + word[start:ends[-1]])
            start = ends[-1]
        return found if start == len(word) else ["[UNK]"]

    def tokens(self, text):
        """Without the two markers."""
        found = []
        for index, part in enumerate(re.split(SPECIAL, text)):
            for word in [part] if index % 2 else words(part):
                if len(found) < self.max_length:
                    found += [word] if index % 2 else self.pieces(word)
        return found[:self.max_length - 2]

    def dense(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors[f"{name}.bias"]

    def norm(self, x, name):
        x = x - x.mean(1, keepdims=True)
        x = x / numpy.sqrt((x * x).mean(1, keepdims=True) + self.config["layer_norm_eps"])
        return x * self.tensors[f"{name}.LayerNorm.weight"] + self.tensors[f"{name}.LayerNorm.bias"]

    def layer(self, x, name):
        heads = self.config["num_attention_heads"]
        q, k, v = (self.dense(x, f"{name}.attention.self.{part}").reshape(len(x), heads, -1)
                   .swapaxes(0, 1) for part in ("query", "key", "value"))
        scores = q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2])
        shares = numpy.exp(scores - scores.max(2, keepdims=True))
        mixed = (shares / shares.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = self.norm(x + self.dense(mixed, f"{name}.attention.output.dense"),
                      f"{name}.attention.output")
        up = self.dense(x, f"{name}.intermediate.dense")
        up = up * (1 + numpy.vectorize(math.erf)(up / math.sqrt(2))) / 2
        return self.norm(x + self.dense(up, f"{name}.output.dense"), f"{name}.output")

    def vector_of_tokens(self, tokens):
        ids = [self.vocabulary[token] for token in ["[CLS]", *tokens, "[SEP]"]]
        words, types, positions = (self.tensors[f"embeddings.{name}_embeddings.weight"]
                                   for name in ("word", "token_type", "position"))
        x = self.norm(words[ids].astype(float) + types[0] + positions[:len(ids)], "embeddings")
        for index in range(self.config["num_hidden_layers"]):
            x = self.layer(x, f"encoder.layer.{index}")
        vector = {"mean_tokens": x.mean(0), "cls_token": x[0], "max_tokens": x.max(0),
                  "mean_sqrt_len_tokens": x.sum(0) / math.sqrt(len(x))
                  }[self.pooling.removeprefix("pooling_mode_")]
        return vector / numpy.linalg.norm(vector) if self.normalize else vector

    def vectors(self, texts):
        return numpy.array([self.vector_of_tokens(self.tokens(text)) for text in texts])
