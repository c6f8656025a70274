"""A folder of safetensors as transformers' `LlamaForCausalLM`, which Emu3's language model is."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from transformers import LlamaConfig, LlamaForCausalLM

from udvla_bench import UsageError
from udvla_policies.udvla.checkpoint import weight_files
from udvla_policies.udvla.metadata import damaged, read_json

_SHAPE_FIELDS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


def llama_config(folder: Path) -> LlamaConfig:
    """From a `config.json` that Llama's class or the authors' wrote."""
    path = folder / "config.json"
    fields = read_json(path)
    rope = fields.get("rope_parameters") or {"rope_type": "default", "rope_theta": fields.get("rope_theta")}
    if fields.get("rope_scaling") or fields.get("hidden_act", "silu") != "silu":
        raise UsageError(f"{path} scales RoPE or does not use SiLU, unlike UD-VLA. Name another checkpoint.")
    try:
        return LlamaConfig(
            **{name: int(fields[name]) for name in _SHAPE_FIELDS},
            num_key_value_heads=fields.get("num_key_value_heads"),
            head_dim=fields.get("head_dim"),
            rms_norm_eps=float(fields["rms_norm_eps"]),
            rope_parameters={**rope, "rope_theta": float(rope["rope_theta"])},
            bos_token_id=None,
            eos_token_id=None,
        )
    except Exception as error:  # transformers' validation errors share no narrower base
        raise damaged(path, f"a field is missing or wrong ({error})") from None


def empty_llama(config: LlamaConfig) -> LlamaForCausalLM:
    """The model with shapes and no storage. Only its rotary table, which no file holds, is real."""
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    return model.eval()


def check_weights(folder: Path, model: LlamaForCausalLM) -> None:
    """Refuse missing, truncated or misshapen weights, from the files' headers alone."""
    found: dict[str, list[int]] = {}
    for path in weight_files(folder):
        try:
            with safe_open(path, "pt") as file:
                found |= {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise damaged(path, f"it is truncated or damaged ({error})") from None
        except OSError as error:
            raise damaged(path, error if path.exists() else "it is missing") from None
    expected = {name: list(weight.shape) for name, weight in model.state_dict().items()}
    for name in sorted(expected.keys() | found.keys()):
        if found.get(name) != expected.get(name):
            raise UsageError(
                f"The weights in {folder} do not fit its config.json: {name} is {found.get(name, 'absent')} "
                f"and should be {expected.get(name, 'absent')}. Name a complete UD-VLA checkpoint."
            )


def load_llama(folder: Path, device: str = "cpu", dtype: torch.dtype = torch.float32) -> LlamaForCausalLM:
    """Load one tensor at a time straight onto `device`, so that memory never holds a second copy."""
    model = empty_llama(llama_config(folder))
    check_weights(folder, model)
    for path in weight_files(folder):
        with safe_open(path, "pt") as file:
            # The copy frees the weights from the file, which a trainer may replace while they are in use.
            shard = {name: file.get_tensor(name).to(device, dtype, copy=True) for name in file.keys()}  # noqa: SIM118
        model.load_state_dict(shard, strict=False, assign=True)
    return model.to(device)
