"""Each mistake is one short message that names the remedy, before any weights are read."""

import json
import re
import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import huggingface_hub
import numpy as np
import pytest

from udvla_bench import Observation, UsageError, load_policy, load_suite
from udvla_policies.udvla import released
from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.fast_download import download_fast


def refusal(checkpoint, suite="tabletop", gpu=None, suite_options=None, **options):
    protocol = load_suite(suite, suite_options).protocol
    with pytest.raises(UsageError) as caught:
        load_policy("udvla", protocol, checkpoint=checkpoint and str(checkpoint), options=options, gpu=gpu)
    message = str(caught.value)
    assert "\n" not in message
    assert len(message) < 500
    return message


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def released_folder(folder, **changes):
    """The authors' layout, as far as its config.json goes."""
    folder.mkdir()
    sizes = {"vocab_size": 184622, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    fields = {
        "model_type": "Emu3",
        "num_attention_heads": 32,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        **sizes,
    }
    (folder / "config.json").write_text(json.dumps(fields | {"use_blockwise_attn_mask": True} | changes))
    return folder


DAMAGE = {
    "model.safetensors: it is truncated": lambda folder: truncate(folder / "model.safetensors"),
    "pickled weights are never loaded": lambda folder: (folder / "model.safetensors").rename(
        folder / "model.bin"
    ),
    "part-2.safetensors: it is missing": lambda folder: (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"a": "model.safetensors", "b": "part-2.safetensors"}})
    ),
    "do not fit its config.json: model.layers.3": lambda folder: edit(
        folder / "config.json", num_hidden_layers=4
    ),
    "config.json: a field is missing or wrong": lambda folder: edit(
        folder / "config.json", hidden_size="wide"
    ),
    "its token map needs": lambda folder: edit(folder / "config.json", vocab_size=10),
    "Cannot read .*udvla.json": lambda folder: truncate(folder / "udvla.json"),
    "has format 9.*Upgrade": lambda folder: edit(folder / "udvla.json", format_version=9),
    "udvla.json: mask": lambda folder: edit(folder / "udvla.json", mask="diagonal"),
    "not a UD-VLA checkpoint": lambda folder: (folder / "udvla.json").unlink(),
    "has no words.json": lambda folder: (folder / "text_tokenizer/words.json").unlink(),
    "Cannot read .*action_tokenizer": lambda folder: truncate(folder / "action_tokenizer/tokenizer.json"),
    "Cannot read .*vision_tokenizer": lambda folder: truncate(
        folder / "vision_tokenizer/codebooks.safetensors"
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint(checkpoint, message):
    DAMAGE[message](checkpoint)
    assert re.search(message, refusal(checkpoint))


def test_wrong_paths(checkpoint, tmp_path):
    assert "There is no folder" in refusal(tmp_path / "absent")
    assert f"Name its folder: --checkpoint {checkpoint}" in refusal(checkpoint / "model.safetensors")
    assert "-P text_tokenizer=FOLDER" in refusal(checkpoint, text_tokenizer="./absent")
    assert "has no tokenizer.json" in refusal(checkpoint, action_tokenizer=str(tmp_path))
    assert "Did you mean '8b'" in refusal("random:8B", "calvin")


def test_a_checkpoint_for_something_else(checkpoint, tmp_path):
    assert "trained for tabletop, and this suite is calvin" in refusal(checkpoint, "calvin")
    assert "trained for libero" in refusal(released_folder(tmp_path / "UD-VLA_LIBERO"), "calvin")
    assert "not on tabletop" in refusal(released_folder(tmp_path / "weights"))
    assert "trained on toy" in refusal(checkpoint, training_split="ABC->D")
    assert "takes calvin_absolute" in refusal("random:tiny", "calvin", suite_options={"actions": "absolute"})


def test_widowx_has_no_published_weights_or_action_tokenizer(tmp_path):
    assert "No UD-VLA weights are published for simpler_widowx" in refusal(None, "simpler_widowx")
    assert "-P action_tokenizer=" in refusal(
        released_folder(tmp_path / "own"), "simpler_widowx", device="cpu"
    )


def test_the_default_weights_come_from_the_hub_and_a_refusal_says_what_to_do(monkeypatch):
    def refuse(repository, allow_patterns):
        assert not any("safetensors" in pattern for pattern in allow_patterns)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    assert re.search("UD-VLA_CALVIN_ABCD_D.*--checkpoint FOLDER", refusal(None, "calvin", device="cpu"))
    assert "UD-VLA_LIBERO" in refusal(None, "libero_10", device="cpu")


def test_offline_mode_is_named_as_the_cause(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert "HF_HUB_OFFLINE is set" in refusal(None, "calvin", device="cpu")


def test_the_authors_config_selects_mask_objective_and_split(tmp_path):
    def described(name, **switches):
        metadata = open_checkpoint(str(released_folder(tmp_path / name, **switches)), "calvin").metadata
        return metadata.mask, metadata.objective, metadata.training_split

    assert described("UD-VLA_CALVIN_ABCD_D") == ("released", "diffusion", "ABCD->D")
    assert described("ar", use_blockwise_attn_mask=False) == ("causal", "next_token", None)
    flagged = described("flag", use_blockwise_attn_mask=False, use_bidirectional_attn_mask=True)
    assert flagged == ("bidirectional_flag", "diffusion", None)


def test_an_endless_instruction(checkpoint):
    policy = load_policy("udvla", load_suite("tabletop").protocol, checkpoint=str(checkpoint))
    with pytest.raises(UsageError, match="Shorten it"):
        policy.act([Observation({"wrist": np.zeros((30, 30, 3), np.uint8)}, "open " * 10_000, np.zeros(5))])


def test_the_action_tokenizer_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    (served := tmp_path / "served/fast").mkdir(parents=True)
    for name in ("tokenizer.json", "processor_config.json"):
        (served / name).write_text("{}")
    digest = sha256(b"{}").hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/fast"
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(UsageError, match="-P action_tokenizer="):
            download_fast(released.FastFiles(url, "0" * 64, digest))
        folder = download_fast(released.FastFiles(url, digest, digest))
        server.shutdown()
    assert download_fast(released.FastFiles(url, digest, digest)) == folder
    assert (folder / "tokenizer.json").read_text() == "{}"
