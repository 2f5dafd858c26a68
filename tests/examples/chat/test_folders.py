"""Folders as transformers saves them give the same answers, and any other is refused at start."""

import json
import subprocess
import unittest

import harness
from chatting import PROGRAM, SMALLEST, ChatTest, text_of
from tiny_llama import TEMPLATE

TOKENIZER, CONFIG, SETTINGS = "tokenizer.json", "config.json", "tokenizer_config.json"
STEPS = "pre_tokenizer/pretokenizers"
PLAIN = TEMPLATE[:TEMPLATE.index("{% if loop")] + TEMPLATE[TEMPLATE.index("{{'<"):]
QUESTION = "the 12 1 aaaa"


class Folders(ChatTest):
    def setUp(self):
        self.write(**SMALLEST)

    def change(self, name, path, value):
        """A function for a value gets the old one."""
        root = parent = json.loads((self.model / name).read_text())
        *keys, last = (int(key) if key.isdigit() else key for key in path.split("/"))
        for key in keys:
            parent = parent[key]
        parent[last] = value(parent[last]) if callable(value) else value
        (self.model / name).write_text(json.dumps(root))

    def assert_same(self):
        self.assertEqual(text_of(self.start().ask(QUESTION, 12)), self.expected(QUESTION, 12))

    def assert_stops(self, *causes, options=()):
        run = subprocess.run([PROGRAM, f"--model={self.model}", "--port=0", *options], text=True,
                             env=harness.environment("cpu"), capture_output=True, timeout=30)
        self.assertEqual((run.returncode, run.stdout), (1, ""), run.stderr)
        for cause in causes:
            self.assertIn(cause, run.stderr)

    def test_a_folder_of_a_newer_transformers_that_windows_has_touched(self):
        self.change(CONFIG, "rope_theta", None)
        self.change(CONFIG, "head_dim", None)
        self.change(CONFIG, "rope_parameters", {"rope_type": "default", "rope_theta": 500.0})
        self.change(TOKENIZER, "model/merges", lambda old: [merge.split(" ") for merge in old])
        self.change(SETTINGS, "chat_template", "{{ not this one }}")
        (self.model / "chat_template.jinja").write_text(TEMPLATE + "\n", "utf-8-sig",
                                                        newline="\r\n")
        self.assert_same()

    def test_templates_without_a_default_system_message(self):
        self.reference.system = None
        for template in PLAIN, ("{% if not add_generation_prompt is defined %}"
                                "{% set add_generation_prompt = false %}{% endif %}" +
                                PLAIN.replace("\n", "\\n")):
            self.change(SETTINGS, "chat_template", template)
            self.assert_same()

    def test_digits_in_runs_and_no_step_for_digits(self):
        self.change(TOKENIZER, f"{STEPS}/0/individual_digits", False)
        self.reference.digits = "0+"
        self.assert_same()
        self.change(TOKENIZER, "pre_tokenizer", lambda old: old["pretokenizers"][1])
        self.reference.digits = "(?s:.+)"
        self.assert_same()

    def test_a_setting_that_would_change_the_answers_is_named(self):
        for name, path, value, cause in [
                (CONFIG, "model_type", "qwen2", "model_type"),
                (CONFIG, "model_type", None, "model_type"),
                (CONFIG, "hidden_act", "gelu", "hidden_act"),
                (CONFIG, "attention_bias", True, "attention_bias"),
                (CONFIG, "mlp_bias", True, "mlp_bias"),
                (CONFIG, "rope_scaling", {"rope_type": "llama3"}, "rope_scaling"),
                (CONFIG, "rope_parameters", {"rope_type": "yarn"}, "rope_type"),
                (CONFIG, "rope_theta", "big", "rope_theta"),
                (CONFIG, "quantization_config", {"bits": 4}, "quantization_config"),
                (CONFIG, "head_dim", 24, "multiples of 16"),
                (CONFIG, "num_attention_heads", 17, "num_key_value_heads"),
                (CONFIG, "eos_token_id", [2, 5000], "eos_token_id"),
                (TOKENIZER, "normalizer", {"type": "NFC"}, "normalizer"),
                (TOKENIZER, "model/type", "Unigram", "type"),
                (TOKENIZER, "model/byte_fallback", True, "byte_fallback"),
                (TOKENIZER, "model/ignore_merges", True, "ignore_merges"),
                (TOKENIZER, "model/vocab/a", 5000, "not below vocab_size"),
                (TOKENIZER, "model/vocab/a", 1, "two tokens have the id 1"),
                (TOKENIZER, "model/vocab/▁the", self.reference.config["vocab_size"] - 1, "▁the"),
                (TOKENIZER, "model/merges/3", "q q", "merge 3"),
                (TOKENIZER, f"{STEPS}/0/type", "Split", "pre_tokenizer"),
                (TOKENIZER, f"{STEPS}/1/add_prefix_space", True, "add_prefix_space"),
                (TOKENIZER, "decoder", None, "decoder"),
                (TOKENIZER, "added_tokens/3/special", False, "END must be special"),
                (TOKENIZER, "added_tokens", lambda old: old[2:], "<|im_start|>"),
                (SETTINGS, "chat_template", None, "no chat_template"),
                (SETTINGS, "chat_template", "{{ bos_token }}" + TEMPLATE, "not plain ChatML"),
                (SETTINGS, "chat_template", TEMPLATE.replace("'content']", "'content'] | trim"),
                 "not plain ChatML")]:
            with self.subTest(path=path, value=value):
                before = (self.model / name).read_bytes()
                self.change(name, path, value)
                try:
                    self.assert_stops(f"{name}: ", cause)
                finally:
                    (self.model / name).write_bytes(before)

    def test_a_file_that_is_cut_or_missing_is_named(self):
        for name in "model.safetensors", SETTINGS, TOKENIZER, CONFIG:
            file = self.model / name
            file.write_bytes(file.read_bytes()[:-9])
            self.assert_stops(f"{name}: the file is cut short")
            file.unlink()
            self.assert_stops(f"{name}: No such file")
        self.model.rmdir()
        self.assert_stops("there is no such folder")

    def test_weights_that_do_not_fit_the_settings(self):
        self.change(CONFIG, "num_hidden_layers", 2)
        self.assert_stops("model.safetensors: ", "model.layers.1.input_layernorm.weight is missing")
        self.change(CONFIG, "intermediate_size", 32)
        self.assert_stops("gate_proj.weight does not have config.json's shape")

    def test_options_that_cannot_work(self):
        self.assert_stops("--cache is less than one page", "2048", options=["--cache=1K"])
        self.assert_stops("--threads must be 1", options=["--threads=2"])


if __name__ == "__main__":
    unittest.main()
