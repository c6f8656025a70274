"""Where and how a model runs: device, precision, compilation, and what fits in memory."""

import importlib.util
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import LlamaConfig

from udvla_bench import UsageError
from udvla_bench.toolkit import core_count, free_memory_gb, gpu_names
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.options import Emu3Options

_LARGE = 20_000_000
"""Layer weights above which threads, bf16 and compilation pay."""
_TOO_LARGE_FOR_A_CPU = 1_000_000_000
_USABLE_SHARE = 0.8
_RENDERER_BYTES = 500_000_000
"""What one simulator may take of the GPU that it draws on."""


class NoGpu(UsageError):
    pass


@dataclass(frozen=True)
class Runtime:
    device: str
    precision: str
    compiled: bool
    threads: int
    is_large: bool = False
    not_compiled_because: str | None = None
    """Set where the plain path stands in for the compiled one."""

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


def choose_runtime(config: LlamaConfig, options: Emu3Options, gpu: int | None) -> Runtime:
    weights, obstacle = _layer_weights(config), _gpu_obstacle(gpu or 0)
    on_gpu = options.device == "cuda" or (options.device is None and (not obstacle or gpu is not None))
    if on_gpu and obstacle:
        raise NoGpu(f"CUDA device {gpu or 0} is not available: {obstacle}. -P device=cpu does without it.")
    if not on_gpu and options.device is None and weights > _TOO_LARGE_FOR_A_CPU:
        raise NoGpu(
            f"This model needs a GPU with {_weight_bytes(config, 2) / 1e9:.0f} GB or more, but {obstacle}. "
            "-P device=cpu runs it all the same, at many minutes a chunk."
        )
    device, accelerated = f"cuda:{gpu or 0}" if on_gpu else "cpu", on_gpu and weights > _LARGE
    precision = options.precision or ("bf16" if accelerated else "float32")
    if precision == "fp8" and on_gpu and torch.cuda.get_device_capability(device) < (8, 9):
        raise UsageError("FP8 needs an Ada or Hopper GPU, or a later one. Leave out -P precision=fp8.")
    if precision == "fp8" and (config.hidden_size % 16 or config.intermediate_size % 16):
        raise UsageError("FP8 needs layer sizes that are multiples of 16. Leave out -P precision=fp8.")
    threads = options.threads or (core_count() if weights > _LARGE and not on_gpu else 1)
    compiles = accelerated if options.compile is None else options.compile
    missing = _compiler_obstacle(on_gpu) if compiles else None
    if missing and options.compile:
        raise UsageError(f"torch.compile cannot work here: {missing}. Or leave out -P compile.")
    return Runtime(device, precision, compiles and not missing, threads, weights > _LARGE, missing)


def _gpu_obstacle(number: int) -> str | None:
    """Counting devices asks only NVML, which also answers under a driver that is too old to run on."""
    if not (torch.cuda.device_count() or gpu_names()):
        return "no NVIDIA GPU is visible"
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build of it"
    if not torch.cuda.is_available():
        return (
            f"the NVIDIA driver cannot run CUDA {torch.version.cuda}, which torch {torch.__version__} was "
            "built for; update the driver (CUDA 13 needs 580), or install a build of torch for an older "
            "CUDA"
        )
    if number >= torch.cuda.device_count():
        return f"torch sees only {torch.cuda.device_count()}; check CUDA_VISIBLE_DEVICES"
    return None


def _compiler_obstacle(on_gpu: bool) -> str | None:
    """Both Triton and the CPU's code generator build a Python module at first use."""
    if not shutil.which("g++"):
        return "g++ is missing; install it"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python.h is missing; install python3-dev"
    if on_gpu and not importlib.util.find_spec("triton"):
        return "Triton is missing; install it with torch"
    return None


def check_memory(config: LlamaConfig, layout: TokenLayout, runtime: Runtime, tokenizer_bytes: int) -> None:
    """Refuse a model that cannot decode even one row, before its weights are fetched."""
    needed = (
        _weight_bytes(config, runtime.dtype.itemsize) + tokenizer_bytes + _row_bytes(config, layout, runtime)
    )
    if runtime.precision == "fp8":
        needed += _layer_weights(config)
    free = _free_bytes(runtime)
    if runtime.on_gpu:
        needed += _RENDERER_BYTES
        free += torch.cuda.memory_allocated(runtime.device)  # An earlier model is dropped first.
    if needed > free:
        remedy = "Stop what else uses it, or take a larger GPU" if runtime.on_gpu else "Use a GPU"
        narrower = ", or give -P precision=bf16" if runtime.precision == "float32" else ""
        raise UsageError(
            f"The model needs {needed / 1e9:.1f} GB of memory on {runtime.device}, "
            f"and {free / 1e9:.1f} GB is free. {remedy}{narrower}."
        )


def workers_that_fit(runtime: Runtime, wanted: int) -> int:
    """Their renderers start on the model's GPU, and may take half of what it has left."""
    return max(1, min(wanted, _free_bytes(runtime) // 2 // _RENDERER_BYTES)) if runtime.on_gpu else wanted


def rows_that_fit(config: LlamaConfig, layout: TokenLayout, runtime: Runtime, workers: int) -> int:
    """A power of two, for the memory that the loaded model and the renderers of `workers` leave."""
    free = _free_bytes(runtime) - (workers * _RENDERER_BYTES if runtime.on_gpu else 0)
    rows = int(_USABLE_SHARE * free / _row_bytes(config, layout, runtime))
    return 1 << (max(1, rows).bit_length() - 1)


def count_parameters(config: LlamaConfig) -> int:
    return _weight_bytes(config, 1)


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


def _row_bytes(config: LlamaConfig, layout: TokenLayout, runtime: Runtime) -> int:
    """The cache, one layer's activations, the mask, and the logits with their softmax."""
    length = 64 + layout.image_length + layout.region_length
    cache = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    activations = 4 * config.intermediate_size + 8 * config.hidden_size + 2 * length
    logits = 3 * 4 * layout.target_length * layout.vocabulary.image.count
    return length * (cache + activations) * runtime.dtype.itemsize + logits
