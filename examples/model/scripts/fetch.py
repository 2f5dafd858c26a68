"""Gets what the demos, the benchmarks and the tests need from outside, once, and keeps it."""

import contextlib
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json",
         "config_sentence_transformers.json", "tokenizer_config.json", "tokenizer.json",
         "model.safetensors")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_FILES = ("config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json",
              "model.safetensors")


def model(cache: Path, more: tuple[str, ...] = ()) -> Path:
    return from_hub(cache, MODEL, FILES + more)


def chat_model(cache: Path) -> Path:
    return from_hub(cache, CHAT_MODEL, CHAT_FILES)


def from_hub(cache: Path, repository: str, files: tuple[str, ...]) -> Path:
    """Returns the model's folder. A file is there whole or not at all. Raises OSError."""
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    folder = cache / repository.split("/")[1]
    for name in files:
        path = folder / name
        if path.exists():
            continue
        url = f"{hub}/{repository}/resolve/main/{name}"
        print(f"fetching {url}", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_name(f"{path.name}.{os.getpid()}")
        try:
            with urllib.request.urlopen(url, timeout=120) as reply, open(part, "wb") as file:
                shutil.copyfileobj(reply, file)
                if reply.length:
                    raise OSError(f"the last {reply.length} bytes did not come")
            part.rename(path)
        except OSError as error:
            raise OSError(f"cannot fetch {url}: {error}") from error
        finally:
            part.unlink(missing_ok=True)
    return folder


def packages(folder: Path, *names: str) -> Path:
    """Installs from pip into a folder of their own, which is for PYTHONPATH. Raises OSError."""
    folder = folder.with_name(f"{folder.name}-{sys.implementation.cache_tag}")
    if not folder.exists():
        print(f"installing {', '.join(names)} into {folder}", file=sys.stderr, flush=True)
        part = folder.with_name(f"{folder.name}.{os.getpid()}")
        pip = subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-compile",
                              "--target", str(part), *names], capture_output=True, text=True)
        if pip.returncode:
            shutil.rmtree(part, ignore_errors=True)
            raise OSError(f"pip cannot install {', '.join(names)}: {pip.stderr.strip()[-300:]}")
        with contextlib.suppress(OSError):  # another test may have installed them meanwhile
            part.rename(folder)
        shutil.rmtree(part, ignore_errors=True)
    return folder
