"""What a first run on a GPU can meet, each planted on a CPU. A stand-in answers for the device."""

import json
import re
import time
from types import SimpleNamespace

import pytest
import torch

from benchmarks import gpu_check
from tests.harness.support import cli, run
from tests.harness.toys import Dot, DotOptions
from tests.udvla.test_bad_input import refusal
from tests.udvla.test_policy import load, observe
from tests.udvla.toy import toy_model
from udvla_bench import UsageError, evaluate, render_report
from udvla_bench.core import machine, progress
from udvla_bench.toolkit import Installation
from udvla_policies.udvla import hardware
from udvla_policies.udvla.inference import compiled, layers
from udvla_policies.udvla.inference.backbone import Backbone
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.options import ModelOptions
from udvla_policies.udvla.random_weights import random_llama, shape_config
from udvla_policies.udvla.released import released_description

EIGHT_B, LAYOUT = shape_config("8b"), TokenLayout(released_description("calvin"))


@pytest.fixture
def gpu(monkeypatch):
    """One that works, with 24 GB free. Any download is a failure."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(hardware, "_free_bytes", lambda runtime: 24 * 10**9)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("it downloaded"))


class Drawn(Dot):
    renderer = "EGL: llvmpipe (LLVM 15)"

    def prepare(self):
        return Installation(renderer=self.renderer)


def test_drawing_on_the_cpu_beside_a_gpu_is_marked_and_a_new_renderer_refused(tmp_path, monkeypatch, capsys):
    def play(episodes):
        return run(tmp_path, lambda seen: seen.state, Drawn(DotOptions()), episodes=episodes, progress=True)

    monkeypatch.setattr(machine, "gpu_names", lambda: ("NVIDIA H100",))
    assert "drawn on the CPU beside a GPU" in render_report([play(1)])
    assert "NVIDIA_DRIVER_CAPABILITIES=all" in capsys.readouterr().err
    monkeypatch.setattr(Drawn, "renderer", "EGL: NVIDIA H100")
    with pytest.raises(UsageError, match="the renderer"):
        play(2)


def test_without_a_gpu_the_command_offers_the_nano_model(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = cli("run", "--suite", "calvin", "--policy", "udvla", cwd=tmp_path)
    assert done.returncode == 2 and re.search("no NVIDIA GPU is visible.*--checkpoint nano", done.stderr)
    assert not list(tmp_path.iterdir())


def test_a_driver_that_is_too_old_is_named_before_any_download(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "update the driver" in refusal(None, "calvin")


def test_too_little_memory_or_a_missing_device_is_named_before_any_download(gpu, monkeypatch):
    assert "CUDA device 1 is not available" in refusal(None, "calvin", gpu=1)
    monkeypatch.setattr(hardware, "_free_bytes", lambda runtime: 16e9)
    assert re.search(r"needs 19\.\d GB of memory on cuda:0, and 16.0 GB is free", refusal(None, "calvin"))


def test_without_pythons_headers_the_plain_path_is_taken_and_the_reason_given(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    monkeypatch.setattr(hardware.sysconfig, "get_path", lambda name: str(tmp_path))
    runtime = hardware.choose_runtime(EIGHT_B, ModelOptions(), None)
    assert (runtime.device, runtime.compiled) == ("cuda:0", False)
    assert "python3-dev" in runtime.not_compiled_because
    assert "Python.h" in refusal(None, "calvin", compile=True)


def test_a_compiler_that_fails_while_warming_up_costs_no_episode(checkpoint, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("ld: cannot find -lcuda")

    runtime = hardware.Runtime("cpu", "float32", compiled=True, threads=1)
    monkeypatch.setattr("udvla_policies.udvla.loading.choose_runtime", lambda *_: runtime)
    monkeypatch.setattr(compiled.CompiledTransformer, "run", fail)
    policy = load(checkpoint)
    assert re.search("plain path.*cannot find -lcuda", capsys.readouterr().err)
    assert policy.info.settings["compiled"] is False and policy.act([observe(policy)])


def test_renderers_are_counted_against_the_memory_that_the_weights_leave(gpu, monkeypatch):
    runtime = hardware.choose_runtime(EIGHT_B, ModelOptions(compile=False), None)
    monkeypatch.setattr(hardware, "_free_bytes", lambda runtime: 5 * 10**9)
    assert hardware.workers_that_fit(runtime, 32) == 5
    alone, shared = (hardware.rows_that_fit(EIGHT_B, LAYOUT, runtime, workers) for workers in (0, 5))
    assert alone > shared


def test_every_graph_is_captured_on_one_stream(monkeypatch):
    streams = []

    def graph(graph, pool, stream, **_):
        streams.append(stream)
        return torch.no_grad()

    transformer = compiled.CompiledTransformer(toy_model(), fp8=False)
    transformer.device, transformer._stream = torch.device("cuda"), "the stream"
    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    for _ in range(2):
        transformer._capture(tuple)
    assert streams == ["the stream"] * 2


def test_a_large_diffusion_model_takes_batches_of_one_on_a_few_workers(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_LARGE", 0)
    monkeypatch.setattr(machine, "core_count", lambda: 32)
    settings = {"checkpoint": checkpoint, "policy_options": {"threads": 1}, "progress": False}
    header = evaluate("tabletop", "udvla", episodes=4, out=tmp_path / "run", **settings).header
    assert (header.batch_size, header.workers) == (1, 3)


def test_progress_moves_before_the_first_episode_ends(tmp_path, monkeypatch, capsys):
    def slow(observation):
        time.sleep(0.1)
        return [0, 0]

    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0)
    run(tmp_path, slow, Dot(DotOptions()), episodes=1, progress=True)
    assert len(set(re.findall(r"Episodes (0\.\d)/1, .* left", capsys.readouterr().err))) > 1


def test_a_slow_start_does_not_count_in_the_time_left(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with progress.Progress("Training", 12) as shown:
        for clock[0] in (600, 630):
            shown.advance()
    assert capsys.readouterr().err.splitlines() == ["Training 1/12", "Training 2/12, 0:05:00 left"]


def test_a_mask_is_never_paired_with_grouped_attention(monkeypatch):
    attention, flags = torch.nn.functional.scaled_dot_product_attention, []
    queries, (keys, values), mask = (
        torch.randn(2, 4, 3, 8),
        torch.randn(2, 2, 2, 5, 8),
        torch.randn(2, 1, 3, 5),
    )
    expected = attention(queries, keys, values, attn_mask=mask, enable_gqa=True)

    def spy(*arguments, enable_gqa=False, **options):
        flags.append(enable_gqa)
        return attention(*arguments, **options)

    monkeypatch.setattr(layers.functional, "scaled_dot_product_attention", spy)
    torch.testing.assert_close(layers._attention(queries, layers.LayerCache(keys, values), mask), expected)
    assert flags == [False]


def test_a_run_of_malformed_chunks_is_marked(checkpoint, tmp_path):
    path = checkpoint / "action_tokenizer/processor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"min_token": 5000}))
    malformed = run(tmp_path / "run", "udvla", "tabletop", checkpoint=checkpoint, episodes=1)
    assert "100% of the chunks were malformed" in render_report([malformed])


def test_old_libraries_are_named_with_the_remedy(monkeypatch):
    monkeypatch.setattr("udvla_policies.udvla.libraries.metadata.version", lambda name: "4.40.1")
    assert re.search(r"needs transformers 5.17 .* 4.40.1.*\[udvla\]", refusal(None))


def test_the_gpu_check_stops_on_wrong_numbers_and_times_batches(tmp_path, monkeypatch):
    model = random_llama(shape_config("tiny"))
    backbone = Backbone(model)
    assert gpu_check.check_numbers(model, backbone) < 1e-4
    backbone.transformer.layers.reverse()
    with pytest.raises(SystemExit, match="nothing was timed"):
        gpu_check.check_numbers(model, backbone)
    monkeypatch.setattr(gpu_check, "CALLS", 1)
    setting = gpu_check.SETTINGS["jd3p-early-stop"]
    quick = setting._replace(options={**setting.options, "steps": 1})
    assert gpu_check.time_setting(tmp_path, quick, "random:tiny").speed.single.batch_size == 2
