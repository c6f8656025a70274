"""Emu3's vision tokenizer: BAAI's files in transformers' `Emu3VQVAE`."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor
from transformers import Emu3VQVAE, Emu3VQVAEConfig

from udvla_bench.toolkit import Image
from udvla_policies.udvla.tokenization.base import VisionTokenizer, resize

_CONFIG_NAMES = {
    "ch": "base_channels",
    "ch_mult": "channel_multiplier",
    "z_channels": "latent_channels",
    "double_z": "double_latent",
    **{name: name for name in ("codebook_size", "embed_dim", "num_res_blocks", "attn_resolutions")},
    "temporal_downsample_factor": "temporal_downsample_factor",
}
_WEIGHT_NAMES = (
    (r"\.([qkv])\.", r".\1_proj."),
    (r"\.proj_out\.", ".out_proj."),
    (r"\.mid\.attn_1\.norm\.", ".mid.attn_norm."),
    (r"\.attn\.(\d+)\.norm\.", r".attn_norms.\1."),
    (r"\.(down|up)\.", r".\1_block.\1."),
    (r"\.mid\.", ".middle_block."),
)


class Emu3VisionTokenizer(VisionTokenizer):
    files = ("config.json", "model.safetensors")
    min_pixels = 6400
    """The authors' evaluation lowers this from 512 x 512, which would blow every frame up."""

    def __init__(self, model: Emu3VQVAE, source: Path | None = None) -> None:
        self.model, self._source = model.eval(), source
        self.size = model.config.codebook_size

    @classmethod
    def load(cls, folder: Path) -> "Emu3VisionTokenizer":
        fields = json.loads((folder / "config.json").read_bytes())
        config = Emu3VQVAEConfig(**{new: fields[old] for old, new in _CONFIG_NAMES.items() if old in fields})
        config.hidden_size = config.base_channels * config.channel_multiplier[-1]
        with torch.device("meta"):
            model = Emu3VQVAE(config)
        weights = load_file(folder / "model.safetensors")
        model.load_state_dict(dict(_converted(name, weight) for name, weight in weights.items()), assign=True)
        return cls(model, folder)

    def save(self, folder: Path) -> None:
        if self._source is None:
            raise ValueError("Only a vision tokenizer that was loaded from files can be saved")
        if self._source.resolve() != folder.resolve():
            for name in self.files:
                shutil.copyfile(self._source / name, folder / name)

    def move_to(self, device: str) -> None:
        self.model.to(device)

    @torch.inference_mode()
    def encode(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        # One frame at a time: a frame already fills a device, and rounding cannot then depend on the batch.
        codes = [self.model.quantize(self.latent(self.pixel_values(image)))[0, 0] for image in images]
        return torch.stack(codes).cpu().numpy()

    @torch.inference_mode()
    def decode(self, codes: NDArray[np.int64], camera: str) -> NDArray[np.uint8]:
        frames = [self.model.decode(torch.tensor(grid[None], device=self.model.device)) for grid in codes]
        pixels = ((torch.cat(frames) + 1) * 127.5).clamp(0, 255)
        return pixels.permute(0, 2, 3, 1).to(torch.uint8).cpu().numpy()

    def pixel_values(self, image: Image) -> Tensor:
        """(1, 3, height, width) in -1 to 1, with sides that are whole numbers of codes."""
        factor, sides = self.model.vision_spatial_factor, image.shape[:2]
        height, width = (round(side / factor) * factor for side in sides)
        if height * width < self.min_pixels:
            zoom = math.sqrt(self.min_pixels / math.prod(sides))
            height, width = (math.ceil(side * zoom / factor) * factor for side in sides)
        pixels = torch.tensor(resize(image, (height, width)), device=self.model.device)
        return (pixels.permute(2, 0, 1)[None].float() / 127.5 - 1).contiguous()

    def latent(self, pixel_values: Tensor) -> Tensor:
        """(1, 1, channels, rows, columns) before quantising.

        A still image is a clip of four equal frames. `Emu3VQVAE.encode` runs the 2-D trunk on each of
        them; this runs it once and repeats the result.
        """
        encoder = self.model.encoder
        frame = encoder.middle_block(encoder.down_block(encoder.conv_in(pixel_values)))
        frame = encoder.conv_out(torch.nn.functional.silu(encoder.norm_out(frame)))
        clip = frame[:, :, None].repeat(1, 1, self.model.config.temporal_downsample_factor, 1, 1)
        for convolution in encoder.time_conv:
            clip = torch.nn.functional.silu(convolution(clip))
        for block in encoder.time_res_stack:
            clip = block(clip)
        return self.model.quant_conv(clip).transpose(1, 2)


def _converted(name: str, weight: Tensor) -> tuple[str, Tensor]:
    for old, new in _WEIGHT_NAMES:
        name = re.sub(old, new, name)
    if name.endswith("_proj.weight"):
        weight = weight.flatten(1)
    return name, weight.float() if weight.is_floating_point() else weight
