"""Reads llama.py's models, a weight at a time. Weights have the names that GGUF gives them."""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2.sandbox
import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import CompiledTokenizer, Tokenizer

import treadle as td

ALL = slice(None)


class Config(NamedTuple):
    layers: int
    width: int
    hidden: int  # of the feed-forward network
    heads: int
    kv_heads: int
    depth: int  # of a head
    vocabulary: int
    context: int
    eps: float
    base: float  # of the rotations
    interleaved: bool  # whether they pair neighbours, or a head's halves
    tied: bool  # whether the embeddings also score the tokens
    stops: frozenset[int]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width, q, kv = self.width, self.heads * self.depth, self.kv_heads * self.depth
        layer = {"attn_norm": (width,), "ffn_norm": (width,), "attn_output": (width, q)}
        layer |= {"attn_q": (q, width), "attn_k": (kv, width), "attn_v": (kv, width)}
        layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (self.hidden, width))
        layer |= {"ffn_down": (width, self.hidden)}
        shapes = {f"blk.{n}.{name}": s for n in range(self.layers) for name, s in layer.items()}
        ends = ["token_embd"] if self.tied else ["token_embd", "output"]
        return shapes | dict.fromkeys(ends, (self.vocabulary, width)) | {"output_norm": (width,)}


class Checkpoint(ABC):
    config: Config
    template: str | None
    special_tokens: dict[str, str]  # that the template may name

    def start_compiling(self, tokenizer: Tokenizer) -> None:
        """That takes about as long as loading a small model, so another thread does it."""
        self.compiled = ThreadPoolExecutor(1).submit(tokenizer.compile)

    @property
    def tokenizer(self) -> CompiledTokenizer:
        return self.compiled.result()

    @abstractmethod
    def read(self, name: str, rows: slice = ALL) -> np.ndarray:
        """Floats. Nothing stays mapped, since mapped pages count as the process's memory."""

    def vector(self, name: str) -> td.Array:
        return td.asarray(self.read(name).astype(np.float32))

    def matrix(self, rows: dict[str, slice], as_stored: bool) -> td.Array | td.blas.Quantized:
        """These rows of each named weight, joined. Unless `as_stored`, they are floats."""
        return td.asarray(joined([self.read(*part) for part in rows.items()]))

    def encode_chat(self, prompt: str, system: str | None = None) -> list[int]:
        """A model without a chat template goes on with the prompt itself."""
        if self.template is None:
            require(system is None, "--system without a chat template")
            return self.tokenizer.encode(prompt).ids

        def refuse(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        roles = {"system": system, "user": prompt}
        messages = [{"role": r, "content": text} for r, text in roles.items() if text is not None]
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = self.special_tokens | {"raise_exception": refuse, "strftime_now": time.strftime}
        try:
            template = sandbox.from_string(self.template, names)
            text = template.render(messages=messages, add_generation_prompt=True)
        except jinja2.TemplateError as error:
            raise td.ArgumentError(f"The model's chat template fails: {error}") from None
        return self.tokenizer.encode(text, add_special_tokens=False).ids


class Folder(Checkpoint):
    """The files that transformers saves."""

    def __init__(self, folder: Path) -> None:
        import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16, and is slow to import)

        def optional(name: str) -> dict[str, Any]:
            return read_json(folder / name) if (folder / name).exists() else {}

        given = read_json(folder / "config.json")
        require(given.get("model_type") == "llama", f"the architecture {given.get('model_type')}")
        for rope in (given.get("rope_scaling") or {}, given.get("rope_parameters") or {}):
            kind = rope.get("rope_type", rope.get("type", "default"))
            require(kind == "default", f"rope scaling ({kind})")
            given |= rope
        require(given.get("partial_rotary_factor", 1) == 1, "a partial rope")
        require(given.get("hidden_act", "silu") == "silu", "an activation other than silu")
        require(not given.get("quantization_config"), "quantised safetensors")
        heads = given["num_attention_heads"]
        stops = (given | optional("generation_config.json")).get("eos_token_id")
        self.config = Config(
            layers=given["num_hidden_layers"],
            width=given["hidden_size"],
            hidden=given["intermediate_size"],
            heads=heads,
            kv_heads=given.get("num_key_value_heads") or heads,
            depth=given.get("head_dim") or given["hidden_size"] // heads,
            vocabulary=given["vocab_size"],
            context=given.get("max_position_embeddings", 2048),
            eps=given.get("rms_norm_eps", 1e-6),
            base=float(given.get("rope_theta") or 10000),
            interleaved=False,
            tied=given.get("tie_word_embeddings", False),
            stops=frozenset(stops if isinstance(stops, list) else [stops]),
        )

        self.places: dict[str, tuple[Path, str]] = {}
        shapes = {}
        shards = optional("model.safetensors.index.json").get("weight_map", {}).values()
        for file in sorted(set(shards)) or ["model.safetensors"]:
            with reading(folder / file), safe_open(folder / file, "numpy") as stored:
                for key in stored.keys():  # noqa: SIM118
                    name = gguf_name(key)
                    if not (key.endswith("inv_freq") or (name == "output" and self.config.tied)):
                        self.places[name] = folder / file, key
                        shapes[name] = tuple(stored.get_slice(key).get_shape())
        check_shapes(self.config, shapes)

        with reading(path := folder / "tokenizer.json"):
            self.start_compiling(Tokenizer.from_str(read_text(path)))
        chat, own_file = optional("tokenizer_config.json"), folder / "chat_template.jinja"
        template = read_text(own_file) if own_file.exists() else chat.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}["default"]
        self.template = template
        self.special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token")
            if (token := chat.get(name))
        }

    def read(self, name: str, rows: slice = ALL) -> np.ndarray:
        file, key = self.places[name]
        with safe_open(file, "numpy") as stored:
            return stored.get_tensor(key)[rows]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Parsers do not say which file they refuse."""
    try:
        yield
    except td.TreadleError:
        raise
    except (ValueError, SafetensorError) as error:
        raise td.ArgumentError(
            f"Cannot read {path} ({error}). If it is cut short or damaged, download it again."
        ) from error


def read_text(path: Path) -> str:
    """Without a byte order mark, which a chat template would put into the prompt."""
    with reading(path):
        return path.read_text("utf-8-sig")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        if not isinstance(contents := json.loads(path.read_bytes()), dict):
            raise ValueError("it holds no JSON object")
    return contents


def gguf_name(key: str) -> str:
    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
    names |= {"model.layers": "blk", "input_layernorm": "attn_norm"}
    names |= {"post_attention_layernorm": "ffn_norm", "self_attn.o_proj": "attn_output"}
    names |= {"self_attn.": "attn_", "mlp.": "ffn_", "_proj": "", ".weight": ""}
    for theirs, ours in names.items():
        key = key.replace(theirs, ours)
    return key


def joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def require(is_implemented: bool, what: str) -> None:
    if not is_implemented:
        raise td.UnsupportedError(f"This example runs plain Llama models, and lacks {what}.")


def check_shapes(config: Config, found: dict[str, tuple[int, ...]]) -> None:
    """A weight that is left over, such as a bias, would have changed the result."""
    expected = config.shapes()
    for name in found:
        require(name in expected, f"a use for the weight {name}")
    for name, shape in expected.items():
        if found.get(name) != shape:
            actual = found.get(name, "missing")
            raise td.ArgumentError(f"The weight {name} should be {shape}, but is {actual}.")


def downloaded(model: str) -> Path:
    """Asks for each file by its name, since some mirrors of the hub list none."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    folder = Path(hf_hub_download(model, "config.json")).parent
    index = folder / "model.safetensors.index.json"
    for name in ("tokenizer_config.json", "chat_template.jinja", index.name):
        with suppress(EntryNotFoundError):
            hf_hub_download(model, name)
    weights = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    for name in {"tokenizer.json", *weights}:
        hf_hub_download(model, name)
    return folder


def open_checkpoint(model: str) -> Checkpoint:
    """`model` is a GGUF file, a folder or a name on the hub."""
    try:
        if Path(model).is_file() or model.endswith(".gguf"):
            from llama_gguf import GGUF

            return GGUF(Path(model))
        return Folder(Path(model) if Path(model).is_dir() else downloaded(model))
    except td.TreadleError:
        raise
    except (LookupError, ValueError, SafetensorError) as error:
        raise td.ArgumentError(
            f"Cannot read {model} ({type(error).__name__}: {error}). --model takes a whole GGUF "
            "file, a folder with config.json and safetensors, or a name on the hub."
        ) from error
