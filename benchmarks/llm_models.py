"""The files, the text and the two decoders that llm.py compares."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
from harness import Unavailable

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = ROOT / "docs/kernel-language.md"  # which no model has been trained on
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "treadle-llm")


def threads():
    return int(os.environ.get("TREADLE_NUM_THREADS") or len(os.sched_getaffinity(0)))


@functools.cache
def folder():
    from huggingface_hub import hf_hub_download

    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return Path([hf_hub_download(MODEL, name) for name in names][-1]).parent


def gguf_file(kind):
    path = CACHE / f"{MODEL.partition('/')[2]}-{kind}.gguf"
    if not path.exists():
        from llm_gguf import write_gguf

        CACHE.mkdir(parents=True, exist_ok=True)
        write_gguf(folder(), path.with_suffix(".part"), kind)
        path.with_suffix(".part").replace(path)
    return path


@functools.cache
def text_ids():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder() / "tokenizer.json")).compile()
    return tokenizer.encode(TEXT.read_text("utf-8")).ids


def require_peer():
    if not importlib.util.find_spec("llama_cpp"):
        raise Unavailable("needs llama-cpp-python")


class Ours:
    """examples/llama.py. A step includes choosing the token, and waiting for it."""

    def __init__(self, path, capacity, graph=True, cache="float16", **formats):
        import llama

        import treadle as td

        self.scope, self.graph = functools.partial(td.use_device, "cpu"), graph
        with self.scope():
            checkpoint = llama.open_checkpoint(str(path))
            self.model = llama.Llama(checkpoint, **formats)
            self.model.start(capacity, cache)

    def prefill(self, ids, position=0):
        with self.scope():
            self.model.seen = position
            self.tokens = self.model.generate(ids, self.graph, temperature=0)
            next(self.tokens)
        return self.model.logits.numpy()

    def decode(self, position, count):
        with self.scope():
            self.model.seen = position
            for _ in range(count):
                next(self.tokens)

    def all_logits(self, ids):
        with self.scope():
            self.model.seen = 0
            self.model.forward(work := self.model.feed(ids))
            return self.model.score(work.x).numpy()


class Theirs:
    """llama.cpp. It is given the text's own next tokens, so it chooses none."""

    def __init__(self, path, capacity, flash=True):
        require_peer()
        import llm_peer

        self.model = llm_peer.Model(path, capacity, threads(), flash)

    def prefill(self, ids, position=0):
        self.model.rewind(position)
        return self.model.feed(ids)

    def decode(self, position, count):
        self.model.rewind(position)
        for token in text_ids()[position : position + count]:
            self.model.feed([token])

    def all_logits(self, ids):
        self.model.rewind(0)
        return self.model.feed(ids, all_logits=True)


def perplexity(make, window, count):
    """Of every token but the first, in `count` windows that each start with an empty cache."""
    model, losses = make(window), []
    for ids in np.reshape(text_ids()[: window * count], (count, window)):
        logits = model.all_logits(ids.tolist())[:-1]
        logits -= logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(window - 1), ids[1:]]
        losses.append(np.log(np.exp(logits, out=logits).sum(axis=1)) - chosen)
    return np.exp(np.mean(losses, dtype=np.float64))
