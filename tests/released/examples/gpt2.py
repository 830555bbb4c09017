"""Greedy text generation with GPT-2 on Treadle, alone or over several processes.

pip install huggingface-hub safetensors tokenizers
python examples/gpt2.py "a prompt"
mpiexec -n 2 python examples/gpt2.py "a prompt" --tp 2
mpiexec -n 2 python examples/gpt2.py "a prompt" --pp 2
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

import treadle as td
from treadle import blas
from treadle.mesh import ColumnParallelLinear, DeviceMesh, Group, Mixed, RowParallelLinear

MODEL = "distilbert/distilgpt2"
PROMPT_PART = 64  # the tokens of a micro-batch

Weights = Callable[[str], np.ndarray]


@blas.fuse
def add(x, y):
    return x + y


class Block:
    """One layer. Each member of `tp` has some of its heads, with their keys and values so far."""

    def __init__(self, weights: Weights, name: str, config: dict, tp: Group, capacity: int) -> None:
        def pair(part: str) -> tuple[np.ndarray, np.ndarray]:
            return weights(f"{name}.{part}.weight").T, weights(f"{name}.{part}.bias")

        heads, self.eps = config["n_head"], config["layer_norm_epsilon"]
        self.depth = config["n_embd"] // heads
        # With each head's query, key and value side by side, a shard is a run of whole heads.
        by_head = np.arange(3 * config["n_embd"]).reshape(3, heads, -1).swapaxes(0, 1).ravel()
        qkv = (array[by_head] for array in pair("attn.c_attn"))
        self.qkv = ColumnParallelLinear(tp, *qkv, unit=3 * self.depth)
        self.merge = RowParallelLinear(tp, *pair("attn.c_proj"), unit=self.depth)
        self.expand = ColumnParallelLinear(tp, *pair("mlp.c_fc"))
        self.contract = RowParallelLinear(tp, *pair("mlp.c_proj"))
        self.norms = [[td.asarray(array) for array in pair(norm)] for norm in ("ln_1", "ln_2")]
        self.heads = len(tp.shard(np.arange(heads)))
        self.cache = td.empty((2, 1, self.heads, capacity, self.depth))

    def __call__(self, x: td.Array, start: int) -> td.Array:
        tokens, end = len(x), start + len(x)
        qkv = self.qkv(blas.layer_norm(x, *self.norms[0], self.eps))
        qkv = qkv.reshape(1, tokens, self.heads, 3, self.depth).transpose(3, 0, 2, 1, 4)
        self.cache[..., start:end, :] = qkv[1:]
        keys, values = self.cache[..., :end, :]
        attended = td.empty((1, tokens, self.heads, self.depth))
        blas.attention(qkv[0], keys, values, causal=True, out=attended.swapaxes(1, 2))
        x = add(x, self.merge(attended.reshape(tokens, -1)))
        hidden = self.expand(blas.layer_norm(x, *self.norms[1], self.eps), activation="gelu_tanh")
        return add(x, self.contract(hidden))


class Stage:
    """This rank's run of layers. The first stage embeds tokens, and the last one scores them."""

    def __init__(self, mesh: DeviceMesh, weights: Weights, config: dict, capacity: int) -> None:
        tp, self.pp = mesh.group("tp"), mesh.group("pp")
        self.seen, self.eps = 0, config["layer_norm_epsilon"]
        layers = self.pp.shard(np.arange(config["n_layer"]))
        self.blocks = [Block(weights, f"h.{layer}", config, tp, capacity) for layer in layers]
        if self.pp.rank == 0:
            self.words, self.positions = (
                td.asarray(weights(f"{n}.weight")) for n in ("wte", "wpe")
            )
        if self.pp.rank == self.pp.size - 1:
            self.norm = [td.asarray(weights(f"ln_f.{part}")) for part in ("weight", "bias")]
            self.scores = ColumnParallelLinear(tp, weights("wte.weight"))

    def __call__(self, x: td.Array) -> td.Array:
        start, self.seen = self.seen, self.seen + len(x)
        if self.pp.rank == 0:
            x = add(blas.gather(self.words, x), self.positions[start : self.seen])
        for block in self.blocks:
            x = block(x, start)
        return x

    def generate(self, ids: list[int]) -> Iterator[int]:
        while True:
            parts = td.ceil_div(len(ids), PROMPT_PART)
            hidden = td.mesh.pipeline(self.pp, self, td.asarray(np.int32(ids)), parts)
            best = None
            if hidden is not None:
                last = blas.layer_norm(hidden[-1:], *self.norm, self.eps)
                best = self.scores(last, gather=True).numpy().argmax()
            ids = [int(self.pp.broadcast(best, src=self.pp.size - 1))]
            yield ids[0]


def run(options: argparse.Namespace) -> None:
    def file(name: str) -> Path:
        model = options.model
        return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

    mesh = td.mesh.init(Mixed(tp=options.tp, pp=options.pp), device=options.device)
    if mesh.coordinates() is None:
        return
    config = json.loads(file("config.json").read_text())
    tokenizer = Tokenizer.from_file(str(file("tokenizer.json"))).compile()
    ids = list(tokenizer.encode(options.prompt).ids) or [config["bos_token_id"]]
    capacity = len(ids) + options.tokens
    if not len(ids) < capacity <= config["n_positions"] or options.tp > config["n_head"]:
        raise td.ArgumentError(
            f"The model has {config['n_head']} heads for --tp, and room for "
            f"{config['n_positions']} tokens: {len(ids)} of the prompt and --tokens of 1 or more."
        )
    with safe_open(file("model.safetensors"), "numpy") as stored:
        prefix = "" if "wte.weight" in set(stored.keys()) else "transformer."
        stage = Stage(mesh, lambda name: stored.get_tensor(prefix + name), config, capacity)
    for token in stage.generate(ids):
        ids.append(token)
        if len(ids) == capacity or token == config["eos_token_id"]:
            break
    if mesh.rank == 0:
        print(json.dumps(ids) if options.json else tokenizer.decode(ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The weaver pressed the treadle, and")
    parser.add_argument("--tokens", type=int, default=24, help="how many to add (default: 24)")
    parser.add_argument("--tp", type=int, default=1, help="ranks that share each layer")
    parser.add_argument("--pp", type=int, default=1, help="pipeline stages")
    parser.add_argument("--device", help="such as cpu or cuda (default: TREADLE_DEVICE)")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--json", action="store_true", help="print token ids, not text")
    try:
        run(parser.parse_args())
    except (td.TreadleError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
