"""A model's folder as people have it: the same vectors, or a refusal at the start that names the
file and the cause."""

import json
import os
import shutil
import struct
import subprocess
import unittest

import harness
import numpy
import tiny_model
from serving import PROGRAM, EmbeddingTest
from tiny_model import TEXTS

WEIGHTS, POOLING = "model.safetensors", "1_Pooling/config.json"
SENTENCE, TOKENIZER = "sentence_bert_config.json", "tokenizer_config.json"
NEEDED = ["config.json", "modules.json", POOLING, "sentence_bert_config.json",
          "tokenizer_config.json", "tokenizer.json", WEIGHTS]
BIAS = "encoder.layer.1.output.dense.bias"


def template(*parts, cls_id=2, type_id=0):
    """tokenizer.json's other form of post_processor."""
    return {"type": "TemplateProcessing",
            "single": [{"Sequence" if part == "A" else "SpecialToken":
                        {"id": part, "type_id": type_id * (part == "A")}} for part in parts],
            "special_tokens": {"[CLS]": {"ids": [cls_id]}, "[SEP]": {"ids": [3]}}}


def change(path, *keys, to):
    """The value ... removes the key."""
    value = root = json.loads(path.read_text("utf-8"))
    for key in keys[:-1]:
        value = value[key]
    value[keys[-1]] = to
    if to is ...:
        del value[keys[-1]]
    tiny_model.write_json(path, root)


class Folders(EmbeddingTest):
    @classmethod
    def setUpClass(cls):
        cls.start_shared()
        cls.expected = cls.server.embed(TEXTS)

    def copy(self):
        return shutil.copytree(self.model, self.new_folder())

    def assert_same(self, model):
        self.assertEqual(self.start(model).embed(TEXTS).tobytes(), self.expected.tobytes())

    def assert_no_start(self, model, *words, options=()):
        run = subprocess.run([PROGRAM, f"--model={model}", "--port=0", *options], text=True,
                             env=harness.environment("cpu"), capture_output=True,
                             timeout=harness.PATIENCE)
        self.assertEqual((run.returncode, run.stdout), (1, ""), run.stderr)
        self.assertEqual(run.stderr.count("\n"), 1, run.stderr)
        for word in (str(model), *words):
            self.assertIn(word, run.stderr)

    def assert_no_reload(self, damage, *words):
        """Far cheaper than a start, and through the same code."""
        aside = self.copy()
        before, log = self.server.metric("embedding_loads_total"), self.server.log()
        try:
            damage(self.model)
            self.server.signal(1)
            self.server.wait_for("embedding_loads_total", before + 1)
        finally:
            shutil.rmtree(self.model)
            aside.rename(self.model)
        for word in (*words, "keeping the model"):
            self.assertIn(word, self.server.log()[len(log):])

    def test_files_from_windows_and_links_from_a_cache(self):
        model = self.copy()
        for path in [*model.rglob("*.json"), model / "vocab.txt"]:
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        (model / WEIGHTS).unlink()
        (model / WEIGHTS).symlink_to(self.model / WEIGHTS)
        self.assert_same(f"{model}/")
        (model / "tokenizer.json").unlink()
        self.assert_same(model)

    def test_newer_and_older_savers_names(self):
        model = self.copy()
        (model / "vocab.txt").unlink()
        tiny_model.write_json(model / POOLING, {"embedding_dimension": 70, "pooling_mode": "mean"})
        change(model / "modules.json", 1, "type", to="sentence_transformers.pooling.Pooling")
        change(model / "sentence_bert_config.json", "max_seq_length", to=...)
        change(model / "tokenizer_config.json", "model_max_length", to=tiny_model.MAX_LENGTH)
        change(model / "tokenizer_config.json", "cls_token", to={"content": "[CLS]"})
        change(model / TOKENIZER, "added_tokens_decoder", to={"4": {"content": "[MASK]"}})
        change(model / TOKENIZER, "extra_special_tokens", to={})
        change(model / "tokenizer.json", "post_processor", to=template("[CLS]", "A", "[SEP]"))
        change(model / SENTENCE, "model_args", to={})
        change(model / SENTENCE, "modality_config",
               to={"text": {"method_output_name": "last_hidden_state", "method": "forward"}})
        tiny_model.write_json(model / "2_Normalize/config.json",
                              {"module_input_name": "sentence_embedding"})
        tiny_model.write_tensors(model / WEIGHTS, {
            "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"):
            tensor for name, tensor in self.reference.tensors.items()})
        self.assert_same(model)

    def test_special_tokens_that_other_files_name_are_applied(self):
        for name, settings in [(TOKENIZER, {"additional_special_tokens": ["fox"]}),
                               (TOKENIZER, {"bos_token": "fox"}),
                               ("special_tokens_map.json", {"mask_token": {"content": "fox"}})]:
            model = self.copy()
            tiny_model.write_json(model / name, settings)
            self.assert_close(self.start(model).embed("afoxb")[0],
                              self.reference.vector_of_tokens(["a", "fox", "b"]))

    def test_a_reload_takes_the_name_of_a_links_new_folder(self):
        link = self.new_folder()
        link.symlink_to(self.model)
        server = self.start(link)
        link.unlink()
        link.symlink_to(self.copy())
        server.signal(1)
        server.wait_for("embedding_loads_total", 2, "loaded")
        self.assertEqual(json.loads(server.ask("a").body)["model"], "a modèl")

    def test_a_start_is_refused_with_the_file_and_the_cause(self):
        self.assert_no_start(self.new_folder(), "no such folder")
        self.assert_no_start(self.model / WEIGHTS, "no such folder")
        model = self.copy()
        os.truncate(model / WEIGHTS, 100000)
        self.assert_no_start(model, f"{WEIGHTS}: the file is cut short: it has 100000 bytes")
        tiny_model.write(model, hidden=256, heads=4)
        self.assert_no_start(model, WEIGHTS, "limit", options=["--max-memory=1M"])

    def test_each_file_missing_empty_or_cut(self):
        for name in NEEDED:
            def remove(model):
                (model / name).unlink()
                (model / "vocab.txt").unlink()
            size = (self.model / name).stat().st_size
            with self.subTest(name=name):
                self.assert_no_reload(remove, f" {name}: No such file")
                for length, cause in (0, "empty"), (5, "cut short"), (size - 3, "cut short"):
                    self.assert_no_reload(lambda model: os.truncate(model / name, length),
                                          f" {name}: ", cause)
        self.assertEqual(self.server.embed(TEXTS).tobytes(), self.expected.tobytes())

    def test_unsupported_settings(self):
        for name, keys, value, cause in [
                ("config.json", ["model_type"], "mpnet", 'model_type is "mpnet"'),
                ("config.json", ["hidden_act"], "gelu_new", "hidden_act"),
                ("config.json", ["position_embedding_type"], "relative_key", "relative_key"),
                ("config.json", ["num_attention_heads"], 3, "must divide hidden_size"),
                ("config.json", ["num_attention_heads"], 0, "from 1 to 70"),
                ("config.json", ["num_hidden_layers"], 1.5, "whole number"),
                ("config.json", ["num_hidden_layers"], 3, "encoder.layer.2.attention"),
                ("config.json", ["num_hidden_layers"], 1, "more layers than config.json's 1"),
                ("config.json", ["hidden_size"], ..., "hidden_size is missing"),
                ("config.json", ["intermediate_size"], 99, "config.json's shape, [99]"),
                ("config.json", ["vocab_size"], 9, "not below config.json's vocab_size"),
                ("config.json", ["layer_norm_eps"], "small", "layer_norm_eps"),
                ("modules.json", [2, "type"], "sentence_transformers.models.Dense", "Dense"),
                ("config.json", ["is_causal"], True, "is_causal"),
                ("config.json", ["auto_map"], {"AutoModel": "mine.Bert"}, "auto_map"),
                ("config.json", ["quantization_config"], {"bits": 4}, "quantization_config"),
                ("modules.json", [0, "type"], "mine.Transformer", "mine.Transformer"),
                (POOLING, ["pooling_mode_cls_token"], 1, "must be one of"),
                (POOLING, ["pooling_mode_median"], True, "pooling_mode_median"),
                (SENTENCE, ["processing_kwargs"], {"text": {"max_length": 8}}, "processing_kwargs"),
                (SENTENCE, ["tokenizer_args"], {"model_max_length": 8}, "tokenizer_args"),
                (SENTENCE, ["modality_config"], {"message": {}}, "modality_config"),
                (SENTENCE, ["of_a_later_version"], 1, "of_a_later_version is not supported"),
                (TOKENIZER, ["tokenizer_class"], "BertJapaneseTokenizer", "tokenizer_class"),
                (TOKENIZER, ["padding_side"], "left", "padding_side"),
                (TOKENIZER, ["never_split"], ["a.b"], "never_split"),
                (TOKENIZER, ["extra_special_tokens"], {"q": "<q>"}, "lacks <q>"),
                (TOKENIZER, ["added_tokens_decoder"], {"9": {"content": "fox"}}, "another id"),
                (TOKENIZER, ["eos_token"], {"content": "fox", "normalized": True}, "normalized"),
                ("tokenizer.json", ["truncation", "direction"], "Left", "direction"),
                ("tokenizer.json", ["model", "unk_token"], "[PAD]", "unk_token"),
                *(("tokenizer.json", ["post_processor"], value, "post_processor") for value in (
                    None, template("[CLS]", "A"), template("[CLS]", "A", "[SEP]", "[SEP]"),
                    template("[CLS]", "A", "[SEP]", cls_id=4),
                    template("[CLS]", "A", "[SEP]", type_id=1),
                    {"type": "BertProcessing", "sep": ["[SEP]", 4], "cls": ["[CLS]", 2]})),
                (POOLING, ["pooling_mode_max_tokens"], True, "must be one of"),
                (POOLING, ["pooling_mode"], "lasttoken", "must be one of"),
                ("sentence_bert_config.json", ["max_seq_length"], 81, "from 2 to 80"),
                ("tokenizer_config.json", ["do_lower_case"], False, "do_lower_case is false"),
                ("tokenizer_config.json", ["sep_token"], "</s>", "lacks </s>"),
                ("tokenizer.json", ["normalizer", "lowercase"], False, "lowercase is false"),
                ("tokenizer.json", ["model", "type"], "BPE", "WordPiece"),
                ("tokenizer.json", ["added_tokens", 4, "normalized"], True, "an added token")]:
            with self.subTest(name=name, keys=keys, value=value):
                self.assert_no_reload(lambda model: change(model / name, *keys, to=value), cause)
        for name, settings, cause in [
                ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "default_"),
                ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "model_"),
                ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "module_"),
                ("special_tokens_map.json", {"bos_token": "<s>"}, "bos_token"),
                ("added_tokens.json", {"fox": 9}, "fox is not among"),
                ("adapter_config.json", {}, "merge")]:
            with self.subTest(name=name):
                self.assert_no_reload(lambda model: tiny_model.write_json(model / name, settings),
                                      f"{name}: {cause}")
        self.assert_no_reload(lambda model: (model / "modules.json").unlink(),
                              "save the model with sentence-transformers")

    def test_files_that_are_something_else(self):
        def plain_vocabulary(content):
            def damage(model):
                (model / "tokenizer.json").unlink()
                (model / "vocab.txt").write_bytes(content)
            return damage

        def pipe(model):
            (model / WEIGHTS).unlink()
            os.mkfifo(model / WEIGHTS)
        whole = (self.model / WEIGHTS).read_bytes()
        for content, cause in [(b"version https://git-lfs/spec/v1\n", "Git LFS pointer"),
                               (b"<!DOCTYPE html><html>", "not a safetensors file"),
                               (struct.pack("<Q", 2) + b"{x", "the header is not a JSON object"),
                               (whole + b"\n", "too long"),
                               (whole.replace(b'"F32"', b'"F16"', 1), "do not fit its shape")]:
            self.assert_no_reload(lambda model: (model / WEIGHTS).write_bytes(content), cause)
        self.assert_no_reload(lambda model: tiny_model.write_tensors(
            model / WEIGHTS, self.reference.tensors | {BIAS: numpy.zeros(70, "i1")}),
            f"{BIAS} is I8")
        self.assert_no_reload(pipe, "not a regular file")
        self.assert_no_reload(lambda model: (model / "config.json").write_text("{}", "utf-16"),
                              "config.json: not JSON in UTF-8")
        self.assert_no_reload(plain_vocabulary(b"[PAD]\n[UNK]\n"), "vocab.txt: 2 lines")
        self.assert_no_reload(plain_vocabulary(b"a\n\xe9\n"), "vocab.txt: line 2 is not UTF-8")


if __name__ == "__main__":
    unittest.main()
