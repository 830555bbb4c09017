"""Chats with a Llama model on Treadle, alone or over several processes.

pip install gguf huggingface-hub jinja2 safetensors "tokenizers>=1"
python examples/llama.py "a prompt"
python examples/llama.py "a prompt" --weights int4 --activations int8 --cache float16
python examples/llama.py "a prompt" --model model-Q4_0.gguf --temperature 0.7
mpiexec -n 2 python examples/llama.py "a prompt" --tp 2
"""

from __future__ import annotations

import argparse
import gc
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llama_checkpoints import ALL, Checkpoint, Config, open_checkpoint

import treadle as td
from treadle import blas

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZED = {"int8": "q8_0", "int4": "q4_0"}
GROUP = 32  # the weights that share a scale in those
PROMPT_PART = 256  # the most tokens that pass through the layers at once


class Workspace:
    """The arrays that every layer uses for `count` tokens. A step makes no others."""

    def __init__(self, config: Config, count: int) -> None:
        heads, kv_heads, depth = config.heads, config.kv_heads, config.depth
        self.inputs = td.empty(2 * count + 1, td.int32)
        self.ids, self.positions = self.inputs[:count], self.inputs[count:-1]
        self.length = self.inputs[-1:]
        self.x, self.normed = (td.empty((count, config.width)) for _ in range(2))
        self.last = self.x[-1:]
        self.qkv = td.empty((count, (heads + 2 * kv_heads) * depth))
        self.attended = td.empty((count, heads * depth))
        self.hidden = td.empty((count, config.hidden))
        qkv, self.attended_by_head = (
            array.reshape(1, count, -1, depth).swapaxes(1, 2) for array in (self.qkv, self.attended)
        )
        self.qk, self.v = qkv[:, :-kv_heads], qkv[:, -kv_heads:]
        self.q, self.k = self.qk[:, :heads], self.qk[:, heads:]


class Llama:
    """A model with the keys and values of one text. Each member of `tp` has a part of each layer.

    `weights` is a format to convert to. By default they stay as they are stored.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        weights: str | None = None,
        activations: str | None = None,
        tp: td.mesh.Group | None = None,
    ) -> None:
        whole = checkpoint.config
        self.tp = tp if tp and tp.size > 1 else None
        self.capacity = self.seen = 0
        # A cache head stays with its query heads, so the shares may be uneven.
        kv = self.share(whole.kv_heads, whole.depth)
        q = self.share(whole.kv_heads, whole.heads // whole.kv_heads * whole.depth)
        unit = math.gcd(whole.hidden, GROUP)
        hidden = self.share(whole.hidden // unit, unit)
        self.config = config = whole._replace(
            heads=(q.stop - q.start) // whole.depth,
            kv_heads=(kv.stop - kv.start) // whole.depth,
            hidden=hidden.stop - hidden.start,
        )

        def matrix(rows: dict[str, slice], columns: slice = ALL, format: Any = weights) -> Any:
            weight = checkpoint.matrix(rows, as_stored=format is None)
            if format in QUANTIZED:
                weight = blas.quantize(weight, QUANTIZED[format])
            elif format:
                weight = weight.astype(format, copy=False)
            weight = weight[:, columns] if self.tp else weight
            is_quantized = isinstance(weight, blas.Quantized)
            return blas.pack(weight, activations=activations if is_quantized else None)

        # The largest come first, while their copies on the way have the memory to themselves.
        ends = "int8" if weights == "int4" else weights  # 4 bits would cost the most accuracy here
        self.words = matrix({"token_embd": ALL}, format=ends)
        self.output = self.words if config.tied else matrix({"output": ALL}, format=ends)
        td.release_memory()
        self.norm = checkpoint.vector("output_norm")
        self.layers = []
        for n in range(config.layers):
            layer = Layer(config, self.tp)
            layer.norms = [checkpoint.vector(f"blk.{n}.{part}_norm") for part in ("attn", "ffn")]
            layer.qkv = matrix({f"blk.{n}.attn_q": q, f"blk.{n}.attn_k": kv, f"blk.{n}.attn_v": kv})
            layer.merge = matrix({f"blk.{n}.attn_output": ALL}, q)
            layer.expand = matrix({f"blk.{n}.ffn_gate": hidden, f"blk.{n}.ffn_up": hidden})
            layer.contract = matrix({f"blk.{n}.ffn_down": ALL}, hidden)
            self.layers.append(layer)
        td.release_memory()
        self.single = Workspace(config, 1)
        self.logits, self.token = td.empty((1, config.vocabulary)), td.empty(1, td.int32)

    def start(self, capacity: int, cache: str = "float32") -> None:
        """Begins a text of at most `capacity` tokens."""
        self.capacity, self.seen = capacity, 0
        shape = (1, self.config.kv_heads, capacity, self.config.depth)
        scales = ("k_scales", "v_scales") if cache == "int8" else ()
        for layer in self.layers:
            layer.keys, layer.values = td.empty(shape, cache), td.empty(shape, cache)
            layer.scales = {name: td.empty(shape[:3]) for name in scales}

    def share(self, count: int, unit: int) -> slice:
        """This member's part of `count` runs of `unit` values."""
        mine = self.tp.shard(np.arange(count)) if self.tp else range(count)
        if self.tp and self.tp.size > count:
            raise td.ArgumentError(f"At most {count} ranks can share this model. Lower --tp.")
        return slice(int(mine[0]) * unit, (int(mine[-1]) + 1) * unit)

    def feed(self, ids: Sequence[int]) -> Workspace:
        """Puts the text's next tokens, and their positions, on the device."""
        start, end = self.seen, self.seen + len(ids)
        if end > self.capacity:
            raise td.ArgumentError(f"The cache has room for {self.capacity} tokens, not {end}.")
        work = self.single if len(ids) == 1 else Workspace(self.config, len(ids))
        work.inputs.copy_from(np.int32([*ids, *range(start, end), end]))
        self.seen = end
        return work

    def forward(self, work: Workspace) -> None:
        blas.gather(self.words, work.ids, out=work.x)
        for layer in self.layers:
            layer(work)

    def score(self, x: td.Array, out: td.Array | None = None) -> td.Array:
        return blas.linear(blas.rms_norm(x, self.norm, self.config.eps), self.output, out=out)

    def generate(self, ids: Sequence[int], graph: bool = True, **sampling: Any) -> Iterator[int]:
        """The tokens that follow `ids`, for as long as the cache has room."""

        def step(work: Workspace) -> None:
            self.forward(work)
            logits = self.score(work.last, self.logits)
            blas.sample(logits, **sampling, step=work.length, out=self.token)
            if self.tp:  # members with other hardware might round their way to another token
                self.tp.broadcast(self.token, out=self.token)

        *parts, last = (ids[at : at + PROMPT_PART] for at in range(0, len(ids), PROMPT_PART))
        for part in parts:
            self.forward(self.feed(part))
        step(self.feed(last))
        yield (token := self.token.item())
        if graph:
            with td.capture() as captured:
                step(self.single)
        while self.seen < self.capacity:
            work = self.feed([token])
            captured.replay() if graph else step(work)
            yield (token := self.token.item())


class Layer:
    """Nine calls: attention, and then the feed-forward network. Each adds to `work.x`."""

    norms: list[td.Array]
    qkv: blas.Packed
    merge: blas.Packed
    expand: blas.Packed
    contract: blas.Packed
    keys: td.Array
    values: td.Array
    scales: dict[str, td.Array]  # of an int8 cache

    def __init__(self, config: Config, tp: td.mesh.Group | None) -> None:
        self.config, self.tp = config, tp

    def __call__(self, work: Workspace) -> None:
        config, keys, values, qk = self.config, self.keys, self.values, work.qk
        blas.rms_norm(work.x, self.norms[0], config.eps, out=work.normed)
        blas.linear(work.normed, self.qkv, out=work.qkv)
        blas.rope(qk, work.positions, base=config.base, interleaved=config.interleaved, out=qk)
        blas.append_kv(work.k, work.v, keys, values, work.positions, **self.scales)
        out = work.attended_by_head
        blas.attention(
            work.q, keys, values, causal=True, lengths=work.length, out=out, **self.scales
        )
        self.add_product(work.attended, self.merge, work.x)
        blas.rms_norm(work.x, self.norms[1], config.eps, out=work.normed)
        blas.linear(work.normed, self.expand, activation="swiglu", out=work.hidden)
        self.add_product(work.hidden, self.contract, work.x)

    def add_product(self, a: td.Array, weight: blas.Packed, x: td.Array) -> None:
        if self.tp is None:
            blas.linear(a, weight, c=x, beta=1, out=x)
        else:  # the members' products are summed, so only one may hold x
            blas.linear(a, weight, c=x, beta=int(self.tp.rank == 0), out=x)
            self.tp.all_reduce(x, out=x)


def chat(options: argparse.Namespace) -> None:
    mesh = td.mesh.init(td.mesh.TensorParallel(options.tp), device=options.device)
    if mesh.coordinates() is None:
        return
    checkpoint = open_checkpoint(options.model)
    model = Llama(checkpoint, options.weights, options.activations, mesh.group("tp"))
    config, ids = checkpoint.config, checkpoint.encode_chat(options.prompt, options.system)
    if not 0 < len(ids) < config.context:
        raise td.ArgumentError(
            f"The prompt has {len(ids)} tokens, but this model takes 1 to {config.context - 1}."
        )
    length = min(len(ids) + options.tokens, config.context)
    model.start(length - 1, options.cache)  # the last token is never fed
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed")}
    tokens = model.generate(ids, options.graph, **sampling)
    reply = itertools.takewhile(lambda token: token not in config.stops, tokens)
    if options.json or mesh.rank:
        pieces = [json.dumps({"prompt": ids, "reply": list(reply)})]
    else:  # a character may span tokens, and the decoder holds it back until it is whole
        decoder = checkpoint.tokenizer.decode_stream(ids, skip_special_tokens=True)
        pieces = (decoder.step(token) or "" for token in reply)
    if mesh.rank == 0:
        for piece in pieces:
            print(piece, end="", flush=True)
        print()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("prompt", nargs="?", default="What does the treadle of a loom do?")
    add("--system", help="a system message (default: the chat template's)")
    add("--model", default=MODEL, help="a name on the hub, a folder or a GGUF file")
    add("--tokens", type=int, default=256, help="the longest reply (default: 256)")
    add("--device", help="such as cpu or cuda (default: TREADLE_DEVICE)")
    add("--tp", type=int, default=1, help="ranks that share each layer")
    add("--weights", choices=["float32", "float16", "int8", "int4"], help="default: as stored")
    add("--activations", choices=["int8"], help="in the products with quantised weights")
    add("--cache", choices=["float32", "float16", "int8"], default="float32")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--top-k", type=int, help="draw from this many of the likeliest tokens")
    add("--top-p", type=float, default=1.0, help="draw from the likeliest, up to this probability")
    add("--seed", type=int, default=0)
    add("--no-graph", dest="graph", action="store_false", help="make each step's calls again")
    add("--json", action="store_true", help="print token ids, not text")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    try:
        f"{options.prompt}{options.system}".encode()  # an argument may hold bytes that are no text
        chat(options)
    except (td.TreadleError, OSError, UnicodeEncodeError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    gc.set_threshold(100_000)  # a vocabulary's many strings would set off needless collections
    main()
