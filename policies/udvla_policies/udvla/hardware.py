"""Where and how a model runs: device, precision, compilation, and what fits in memory."""

import shutil
from dataclasses import dataclass

import torch
from transformers import LlamaConfig

from udvla_bench import UsageError, core_count, free_memory_gb
from udvla_policies.udvla.layout import Layout
from udvla_policies.udvla.options import ModelOptions

_LARGE = 20_000_000
"""Layer weights above which threads, bf16 and compilation pay."""
_TOO_LARGE_FOR_A_CPU = 1_000_000_000
_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Runtime:
    device: str
    precision: str
    compiled: bool
    threads: int

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def dtype(self) -> torch.dtype:
        """Of the activations. FP8 is for the layers' matrix products only."""
        return (
            torch.bfloat16
            if self.precision == "bf16" or (self.precision == "fp8" and self.on_gpu)
            else torch.float32
        )


def choose_runtime(config: LlamaConfig, options: ModelOptions, gpu: int | None) -> Runtime:
    weights, gpus = _layer_weights(config), torch.cuda.device_count()
    on_gpu = options.device == "cuda" or (options.device is None and (gpus > 0 or gpu is not None))
    if on_gpu and (gpu or 0) >= gpus:
        raise UsageError(
            f"CUDA device {gpu or 0} is not available to torch {torch.__version__}, which sees {gpus}. "
            "Install a CUDA build of torch and check CUDA_VISIBLE_DEVICES, or give -P device=cpu."
        )
    if not on_gpu and options.device is None and weights > _TOO_LARGE_FOR_A_CPU:
        raise UsageError(
            f"This model needs a GPU with {_weight_bytes(config, 2) / 1e9:.0f} GB or more, and torch "
            f"{torch.__version__} sees none. -P device=cpu runs it all the same, at many minutes a chunk."
        )
    device, accelerated = f"cuda:{gpu or 0}" if on_gpu else "cpu", on_gpu and weights > _LARGE
    precision = options.precision or ("bf16" if accelerated else "float32")
    if precision == "fp8" and on_gpu and torch.cuda.get_device_capability(device) < (8, 9):
        raise UsageError("FP8 needs an Ada or Hopper GPU, or a later one. Leave out -P precision=fp8.")
    if precision == "fp8" and (config.hidden_size % 16 or config.intermediate_size % 16):
        raise UsageError("FP8 needs layer sizes that are multiples of 16. Leave out -P precision=fp8.")
    threads = options.threads or (core_count() if weights > _LARGE and not on_gpu else 1)
    return Runtime(device, precision, _compiles(options.compile, accelerated), threads)


def _compiles(asked: bool | None, pays: bool) -> bool:
    has_compiler = shutil.which("g++") is not None
    if asked and not has_compiler:
        raise UsageError("torch.compile needs g++. Install it, or leave out -P compile.")
    return pays and has_compiler if asked is None else asked


def check_memory(config: LlamaConfig, layout: Layout, runtime: Runtime, tokenizer_bytes: int) -> None:
    """Refuse a model that cannot decode even one row, before its weights are fetched."""
    needed = (
        _weight_bytes(config, runtime.dtype.itemsize) + tokenizer_bytes + _row_bytes(config, layout, runtime)
    )
    if runtime.precision == "fp8":
        needed += _layer_weights(config)
    if needed > (free := _free_bytes(runtime)):
        remedy = "Stop what else uses it, or take a larger GPU" if runtime.on_gpu else "Use a GPU"
        narrower = ", or give -P precision=bf16" if runtime.precision == "float32" else ""
        raise UsageError(
            f"The model needs {needed / 1e9:.1f} GB of memory on {runtime.device}, "
            f"and {free / 1e9:.1f} GB is free. {remedy}{narrower}."
        )


def rows_that_fit(config: LlamaConfig, layout: Layout, runtime: Runtime) -> int:
    """A power of two, for the memory that the loaded model leaves."""
    rows = int(_USABLE_SHARE * _free_bytes(runtime) / _row_bytes(config, layout, runtime))
    return 1 << (max(1, rows).bit_length() - 1)


def _free_bytes(runtime: Runtime) -> int:
    if not runtime.on_gpu:
        return int(free_memory_gb() * 1e9)
    held = torch.cuda.memory_reserved(runtime.device) - torch.cuda.memory_allocated(runtime.device)
    return torch.cuda.mem_get_info(runtime.device)[0] + held


def _layer_weights(config: LlamaConfig) -> int:
    attention = 2 * (config.num_attention_heads + config.num_key_value_heads) * config.head_dim
    return config.num_hidden_layers * config.hidden_size * (attention + 3 * config.intermediate_size)


def _weight_bytes(config: LlamaConfig, itemsize: int) -> int:
    return itemsize * (_layer_weights(config) + 2 * config.vocab_size * config.hidden_size)


def _row_bytes(config: LlamaConfig, layout: Layout, runtime: Runtime) -> int:
    """The cache, one layer's activations, the mask, and the logits with their softmax."""
    length = 64 + layout.image_length + layout.region_length
    cache = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    activations = 4 * config.intermediate_size + 8 * config.hidden_size + 2 * length
    logits = 3 * 4 * layout.target_length * layout.vocabulary.image.count
    return length * (cache + activations) * runtime.dtype.itemsize + logits
