"""llama.cpp's side of llm.py, through its C interface.

As a script, `llm_peer.py FILE PROMPT TOKENS THREADS [--no-mmap]` chats as examples/llama.py does.
"""

import ctypes
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

import llama_cpp as cpp
import numpy as np
from llama_cpp._ggml import libggml
from llama_cpp._logger import set_verbose

set_verbose(False)
cpp.llama_backend_init()


class Model:
    """The cache is float16, which is the default."""

    def __init__(self, path, capacity, threads, flash=True, mmap=True):
        loading = cpp.llama_model_default_params()
        if not mmap:
            loading.load_mode = cpp.LLAMA_LOAD_MODE_NONE
        self.model = cpp.llama_model_load_from_file(str(path).encode(), loading)
        settings = cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = capacity
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self.context = cpp.llama_init_from_model(self.model, settings)
        self.words = cpp.llama_model_get_vocab(self.model)
        self.vocabulary = cpp.llama_vocab_n_tokens(self.words)

    def __del__(self):
        cpp.llama_free(self.context)
        cpp.llama_model_free(self.model)

    def rewind(self, position):
        cpp.llama_memory_seq_rm(cpp.llama_get_memory(self.context), 0, position, -1)

    def feed(self, ids, all_logits=False):
        """The logits of the last token, or of all."""
        tokens, wanted = (cpp.llama_token * len(ids))(*ids), (ctypes.c_int8 * len(ids))()
        batch = cpp.llama_batch_get_one(tokens, len(ids))
        if all_logits:
            wanted[:] = [1] * len(ids)
            batch.logits = wanted
        if status := cpp.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        shape = (len(ids) if all_logits else 1, self.vocabulary)
        return np.ctypeslib.as_array(cpp.llama_get_logits(self.context), shape)


def chat(path, prompt, count, threads, mmap):
    model = Model(path, 256, threads, mmap=mmap)
    # The C interface runs no Jinja, so the template's default system message is given here.
    system = b"You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    messages = (cpp.llama_chat_message * 2)((b"system", system), (b"user", prompt.encode()))
    template = cpp.llama_model_chat_template(model.model, None)
    text, tokens = ctypes.create_string_buffer(4096), (cpp.llama_token * 256)()
    length = cpp.llama_chat_apply_template(template, messages, 2, True, text, len(text))
    ids = tokens[: cpp.llama_tokenize(model.words, text.value, length, tokens, 256, False, True)]
    for _ in range(count):
        ids = [int(model.feed(ids).argmax())]
        length = cpp.llama_token_to_piece(model.words, ids[0], text, len(text), 0, False)
        sys.stdout.buffer.write(text[:length])
        sys.stdout.buffer.flush()


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def ggml(name, *arguments, result=c_void_p):
    function = getattr(libggml, f"ggml_{name}")
    function.restype = result
    value = function(*arguments)
    return c_void_p(value) if result is c_void_p else value


class Products:
    """ggml's mul_mat of `x` with each of some copies of a weight, as one graph.

    With `repacked`, the weights are in the order that llama.cpp gives them as it loads a model.
    """

    def __init__(self, blocks, kind, x, copies, threads, repacked):
        def upload(tensor, array):
            data, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            ggml("backend_tensor_set", tensor, data, c_size_t(0), size)

        self.backend = ggml("backend_cpu_init")
        ggml("backend_cpu_set_n_threads", self.backend, threads)
        device = ggml("backend_get_device", self.backend)
        plain = ggml("backend_dev_buffer_type", device)
        stored, others = (ggml("init", _InitParams(1 << 20, None, True)) for _ in range(2))
        shape = c_int64(len(x)), c_int64(len(blocks))
        weights = [ggml("new_tensor_2d", stored, int(kind), *shape) for _ in range(copies)]
        vector = ggml("new_tensor_1d", others, 0, shape[0])
        self.results = [ggml("mul_mat", others, weight, vector) for weight in weights]
        self.graph, self.height = ggml("new_graph", others), len(blocks)
        for result in self.results:
            ggml("build_forward_expand", self.graph, result)
        places = (stored, _repacking(device) if repacked else plain), (others, plain)
        self.buffers = [ggml("backend_alloc_ctx_tensors_from_buft", *place) for place in places]
        self.is_supported = ggml("backend_dev_supports_op", device, self.results[0], result=c_bool)
        if self.is_supported:
            upload(vector, x)
            for weight in weights:
                upload(weight, blocks)

    def __del__(self):
        for buffer in self.buffers:
            ggml("backend_buffer_free", buffer)

    def run(self):
        if status := ggml("backend_graph_compute", self.backend, self.graph, result=c_int):
            raise RuntimeError(f"ggml_backend_graph_compute gave {status}")

    def result(self):
        data = ctypes.cast(ggml("get_data", self.results[-1]), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(data, (self.height,))


def _repacking(device):
    registry, name = ggml("backend_dev_backend_reg", device), b"ggml_backend_dev_get_extra_bufts"
    address = ggml("backend_reg_get_proc_address", registry, name).value
    for kind in ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(device):
        if kind is None:
            raise LookupError("this build of ggml cannot repack weights")
        if ggml("backend_buft_name", c_void_p(kind), result=c_char_p) == b"CPU_REPACK":
            return c_void_p(kind)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(f"llama-cpp-python {cpp.__version__}: {cpp.llama_print_system_info().decode()}")
    else:
        chat(*sys.argv[1:3], *map(int, sys.argv[3:5]), mmap="--no-mmap" not in sys.argv)
