"""Sentence embeddings from all-MiniLM-L6-v2, computed by Treadle alone.

pip install huggingface-hub safetensors tokenizers
python examples/embed.py "some text" "other text" --device webgpu
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Padding, Tokenizer, Truncation

import treadle as td
from treadle import blas

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_GRAPHS = 8  # each holds the activations of one batch shape


class Layer(NamedTuple):
    """Each member is a weight and its bias."""

    qkv: Any
    merge: Any
    attention_norm: Any
    expand: Any
    contract: Any
    output_norm: Any


class Replay(NamedTuple):
    """A captured forward pass, with the arrays that it reads and writes."""

    graph: td.Graph
    inputs: td.Array
    embeddings: td.Array


@blas.fuse
def add(x, y):
    return x + y


@blas.fuse
def share_of_mean(position, length):
    return 1 / length if position < length else 0.0


class Encoder:
    """A BERT encoder with mean pooling. `model` is a name on the hub, or a folder."""

    def __init__(self, model: str = MODEL, device: Any = None) -> None:
        def file(name: str) -> Path:
            return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

        self.device = td.device(device)
        config = json.loads(file("config.json").read_text())
        self.heads, self.eps = config["num_attention_heads"], config["layer_norm_eps"]
        self.max_tokens = json.loads(file("sentence_bert_config.json").read_text())[
            "max_seq_length"
        ]
        self.tokenizer = Tokenizer.from_file(str(file("tokenizer.json"))).compile()
        self.replays: dict[tuple[int, ...], Replay] = {}
        weights = load_file(file("model.safetensors"))

        def upload(values: np.ndarray) -> td.Array:
            return td.asarray(values, self.device)

        def pair(*names: str) -> tuple[td.Array, ...]:
            parts = ([weights[f"{name}.{part}"] for name in names] for part in ("weight", "bias"))
            return tuple(upload(np.concatenate(arrays)) for arrays in parts)

        def dense(*names: str) -> tuple[blas.Packed, td.Array]:
            weight, bias = pair(*names)
            return blas.pack(weight), bias

        self.words = upload(weights["embeddings.word_embeddings.weight"])
        first_segment = weights["embeddings.token_type_embeddings.weight"][0]
        self.positions = upload(weights["embeddings.position_embeddings.weight"] + first_segment)
        self.embedding_norm = pair("embeddings.LayerNorm")
        self.counting = upload(np.arange(len(self.positions), dtype=np.int32))
        width = config["hidden_size"]
        self.to_unit_length = upload(np.full(width, width**-0.5, np.float32))
        self.layers = [
            Layer(
                dense(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                dense(f"{layer}.attention.output.dense"),
                pair(f"{layer}.attention.output.LayerNorm"),
                dense(f"{layer}.intermediate.dense"),
                dense(f"{layer}.output.dense"),
                pair(f"{layer}.output.LayerNorm"),
            )
            for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"]))
        ]

    def tokenize(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Token ids, padded to the longest text, and each text's length."""
        encodings = self.tokenizer.encode_batch(
            list(texts), padding=Padding(), truncation=Truncation(self.max_tokens)
        )
        ids = np.array([encoding.ids for encoding in encodings], np.int32)
        return ids, np.array([sum(encoding.attention_mask) for encoding in encodings], np.int32)

    def embed(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """One unit vector for each row of token ids."""
        replay = self.replays.get(ids.shape) or self.capture(*ids.shape)
        replay.inputs.copy_from(np.concatenate([ids.ravel(), lengths], dtype=np.int32))
        replay.graph.replay()
        return replay.embeddings.numpy()

    def capture(self, batch: int, tokens: int) -> Replay:
        inputs = td.zeros(batch * tokens + batch, td.int32, self.device)
        with td.capture(self.device) as graph:
            embeddings = self.forward(inputs[:-batch].reshape(batch, tokens), inputs[-batch:])
        if len(self.replays) == MAX_GRAPHS:
            del self.replays[next(iter(self.replays))]
        replay = self.replays[batch, tokens] = Replay(graph, inputs, embeddings)
        return replay

    def forward(self, ids: td.Array, lengths: td.Array) -> td.Array:
        batch, tokens = ids.shape
        x = blas.gather(self.words, ids)
        add(x, self.positions[:tokens], out=x)
        blas.layer_norm(x, *self.embedding_norm, self.eps, out=x)

        def by_head(array: td.Array) -> td.Array:
            return array.reshape(batch, tokens, self.heads, -1).swapaxes(1, 2)

        # Every layer uses the same few arrays, so they stay in the cache.
        width = x.shape[-1]
        attended = td.empty(x.shape, x.dtype, self.device)
        qkv = hidden = None
        for layer in self.layers:
            qkv = blas.linear(x, *layer.qkv, out=qkv)
            q, k, v = (by_head(qkv[..., i : i + width]) for i in range(0, 3 * width, width))
            blas.attention(q, k, v, lengths=lengths, out=by_head(attended))
            blas.linear(attended, *layer.merge, c=x, beta=1.0, out=x)
            blas.layer_norm(x, *layer.attention_norm, self.eps, out=x)
            hidden = blas.linear(x, *layer.expand, activation="gelu", out=hidden)
            blas.linear(hidden, *layer.contract, c=x, beta=1.0, out=x)
            blas.layer_norm(x, *layer.output_norm, self.eps, out=x)

        shares = share_of_mean(self.counting[:tokens], lengths[:, None, None])
        mean = blas.matmul(shares, x).reshape(batch, width)
        return blas.rms_norm(mean, self.to_unit_length, eps=1e-24)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", default=["A cat sat on the mat.", "A kitten rests."])
    parser.add_argument("--device", help="such as cpu, webgpu or opencl (default: TREADLE_DEVICE)")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--json", action="store_true", help="print the whole vectors")
    options = parser.parse_args()
    try:
        encoder = Encoder(options.model, options.device)
        embeddings = encoder.embed(*encoder.tokenize(options.texts))
    except (td.TreadleError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    if options.json:
        print(json.dumps(embeddings.tolist()))
        return
    print(f"{options.model} on {encoder.device}")
    for text, vector in zip(options.texts, embeddings, strict=True):
        head = " ".join(f"{value:+.6f}" for value in vector[:6])
        print(f"[{head} ...] similarity to the first {vector @ embeddings[0]:.3f}  {text}")


if __name__ == "__main__":
    main()
