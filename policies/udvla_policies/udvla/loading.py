"""Weights and tokenizers onto a device. The last model on each device is kept for the next policy."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from transformers import LlamaConfig

from udvla_bench import UsageError
from udvla_bench.toolkit import fingerprint, fingerprint_files
from udvla_policies.udvla import random_weights
from udvla_policies.udvla.checkpoint import Checkpoint, weight_files
from udvla_policies.udvla.hardware import Runtime, check_memory, choose_runtime
from udvla_policies.udvla.inference.backbone import Backbone
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.options import Emu3Options
from udvla_policies.udvla.tokenization.base import Tokenizers
from udvla_policies.udvla.tokenization.kinds import ROLES
from udvla_policies.udvla.weights import llama_config, load_llama


@dataclass(frozen=True)
class LoadedModel:
    backbone: Backbone
    tokenizers: Tokenizers
    fingerprint: str
    runtime: Runtime


_LAST_LOADED: dict[str, tuple[Hashable, LoadedModel]] = {}


def load_checkpoint(
    checkpoint: Checkpoint, layout: TokenLayout, options: Emu3Options, gpu: int | None
) -> LoadedModel:
    """Every check comes before the weights are downloaded or read."""
    config = llama_config(checkpoint.folder)
    if config.vocab_size < layout.vocabulary.size:
        raise UsageError(
            f"{checkpoint.source} has {config.vocab_size} ids, and its token map needs "
            f"{layout.vocabulary.size}. Name a complete UD-VLA checkpoint."
        )
    runtime = choose_runtime(config, options, gpu)
    folders = checkpoint.tokenizer_folders({role: getattr(options, f"{role}_tokenizer") for role in ROLES})
    small_files = checkpoint.tokenizer_files(folders)

    def version() -> Hashable:
        files = [
            *small_files,
            checkpoint.folder / "config.json",
            *checkpoint.folder.glob("model*.safetensors"),
        ]
        return frozenset(map(_file_version, files))

    def load() -> LoadedModel:
        check_memory(config, layout, runtime, sum(path.stat().st_size for path in small_files))
        tokenizers = checkpoint.load_tokenizers(folders)
        folder = checkpoint.fetch_weights()
        backbone = _backbone(load_llama(folder, runtime.device, runtime.dtype), runtime)
        tokenizers.vision.move_to(runtime.device)
        content = fingerprint_files([*weight_files(folder), *small_files])
        return LoadedModel(backbone, tokenizers, fingerprint(content, _arithmetic(config)), runtime)

    return _reuse_or_load(version, load, runtime)


def load_random(shape: str, layout: TokenLayout, options: Emu3Options, gpu: int | None) -> LoadedModel:
    config = random_weights.shape_config(shape)
    runtime = choose_runtime(config, options, gpu)

    def load() -> LoadedModel:
        check_memory(config, layout, runtime, tokenizer_bytes=0)
        backbone = _backbone(random_weights.random_llama(config, runtime.device, runtime.dtype), runtime)
        tokenizers = random_weights.random_tokenizers(shape, runtime.device)
        return LoadedModel(backbone, tokenizers, fingerprint("random", shape), runtime)

    return _reuse_or_load(lambda: shape, load, runtime)


def without_compilation(model: LoadedModel, reason: str) -> LoadedModel:
    """The same weights on the plain path, also for the policies that reuse them."""
    model.backbone.stop_compiling()
    return replace(model, runtime=replace(model.runtime, compiled=False, not_compiled_because=reason))


def _reuse_or_load(
    version: Callable[[], Hashable], load: Callable[[], LoadedModel], runtime: Runtime
) -> LoadedModel:
    build = runtime.precision, runtime.compiled
    if runtime.device in _LAST_LOADED and _LAST_LOADED[runtime.device][0] != (version(), build):
        del _LAST_LOADED[runtime.device]
        if runtime.on_gpu:
            gc.collect()
            torch.cuda.empty_cache()
    if runtime.device not in _LAST_LOADED:
        model = load()
        _LAST_LOADED[runtime.device] = (version(), build), model
    model = replace(_LAST_LOADED[runtime.device][1], runtime=runtime)
    if runtime.compiled and not model.backbone.is_compiled:
        return without_compilation(model, "it failed earlier in this process")
    return model


def _backbone(model: torch.nn.Module, runtime: Runtime) -> Backbone:
    return Backbone(model, compiled=runtime.compiled, fp8=runtime.precision == "fp8")


def _arithmetic(config: LlamaConfig) -> list[object]:
    """What `config.json` adds to the weights' shapes. The file itself also names versions of libraries."""
    return [config.num_attention_heads, config.rms_norm_eps, config.rope_parameters["rope_theta"]]


def _file_version(path: Path) -> Hashable:
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
