"""Training the learned vision tokenizer, before the model that will read its codes.

Its few codes cannot keep all of a frame, so they are trained to keep what acting needs: from them and the
instruction, a small network must give the expert's next chunk, the robot's state, and its state when the
subtask is done. That network is then thrown away.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from udvla_bench.toolkit import Demonstrations
from udvla_policies.udvla.actions import normalise
from udvla_policies.udvla.metadata import ActionFormat
from udvla_policies.udvla.tokenization.base import TextTokenizer, resize
from udvla_policies.udvla.tokenization.learned import (
    NUMBERS_PER_TOKEN,
    LearnedTokenizer,
    to_levels,
    to_numbers,
)
from udvla_policies.udvla.training.augmentation import augment
from udvla_policies.udvla.training.optimizers import Muon, rate_share
from udvla_policies.udvla.training.recipe import Augmentation, Optimizer, Recipe
from udvla_policies.udvla.training.windows import cut_windows, evenly

_MOST_TRAJECTORIES, _WINDOWS_PER_TRAJECTORY = 4000, 64
_WIDTH, _BLOCKS = 192, 3
_STATE_WEIGHT = 0.2
_PAINTER_SHARE, _PAINTER_BATCH = 0.3, 16
_OPTIMIZER = Optimizer(rate=0.003, muon_rate=0.02, weight_decay=0.05, schedule="linear", decay_share=0.7)


class _Samples(NamedTuple):
    frames: dict[str, NDArray[np.uint8]]
    words: Tensor
    """(samples, vocabulary): how often each word is in the instruction."""
    chunks: Tensor
    states: Tensor


class _Probe(nn.Module):
    """A residual network whose layers the instruction scales and shifts."""

    def __init__(self, numbers: int, words: int, outputs: int) -> None:
        super().__init__()
        self.instruction = nn.Sequential(nn.Linear(words, 96), nn.SiLU(), nn.Linear(96, _BLOCKS * 2 * _WIDTH))
        self.first, self.last = nn.Linear(numbers, _WIDTH), nn.Linear(_WIDTH, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))
            for _ in range(_BLOCKS)
        )

    def forward(self, numbers: Tensor, words: Tensor) -> Tensor:
        hidden = self.first(numbers)
        changes = self.instruction(words).view(-1, _BLOCKS, 2, _WIDTH).permute(1, 2, 0, 3)
        for block, (scale, shift) in zip(self.blocks, changes, strict=True):
            hidden = hidden + block(functional.layer_norm(hidden, (_WIDTH,)) * (1 + scale) + shift)
        return self.last(functional.layer_norm(hidden, (_WIDTH,)))


def fit_learned_tokenizer(
    recipe: Recipe,
    data: Demonstrations,
    sizes: Mapping[str, tuple[int, int]],
    text: TextTokenizer,
    actions: ActionFormat,
    report: Callable[[str], None],
) -> LearnedTokenizer:
    """The result depends on the recipe and the data alone. `report` is called after each step."""
    assert recipe.encoder
    settings, augmentation = recipe.encoder, recipe.augmentation or Augmentation()
    samples, random = _read_samples(data, sizes, text, actions), np.random.default_rng(0)
    torch.manual_seed(0)
    tokenizer = LearnedTokenizer(sizes, settings.tokens)
    outputs = samples.chunks.shape[1], samples.states.shape[1]
    probe = _Probe(len(sizes) * settings.tokens * NUMBERS_PER_TOKEN, text.size, sum(outputs))

    def acting_loss() -> Tensor:
        rows = random.integers(len(samples.chunks), size=settings.batch).tolist()
        numbers = []
        for camera, encoder in tokenizer.encoders.items():
            pixels = augment(samples.frames[camera][rows], camera, augmentation, random)
            with torch.autocast("cpu", enabled=recipe.hardware.bf16):
                numbers.append(_rounded(encoder(pixels)))
        chunks, states = probe(torch.cat(numbers, dim=1), samples.words[rows]).split(outputs, dim=1)
        state_loss = functional.smooth_l1_loss(states, samples.states[rows], beta=0.1)
        return functional.smooth_l1_loss(chunks, samples.chunks[rows], beta=0.05) + _STATE_WEIGHT * state_loss

    def painting_loss() -> Tensor:
        rows, loss = random.integers(len(samples.chunks), size=_PAINTER_BATCH), torch.zeros(())
        for camera, painter in tokenizer.painters.items():
            pixels = torch.from_numpy(samples.frames[camera][rows]) / 255
            with torch.no_grad():
                numbers = _rounded(tokenizer.encoders[camera](pixels))
            loss = loss + functional.mse_loss(painter(numbers), pixels)
        return loss

    for loss in _minimise(acting_loss, [*tokenizer.encoders.values(), probe], settings.steps):
        report(f"loss {loss:.3f}")
    for _ in _minimise(painting_loss, [*tokenizer.painters.values()], round(_PAINTER_SHARE * settings.steps)):
        pass
    return tokenizer


def _rounded(numbers: Tensor) -> Tensor:
    """Rounded going forward, and untouched going backward."""
    return numbers + (to_numbers(to_levels(numbers)) - numbers).detach()


def _minimise(loss_of_a_batch: Callable[[], Tensor], modules: list[nn.Module], steps: int) -> Iterator[float]:
    """Yields the recent mean loss after each step, and leaves the modules in evaluation mode."""
    model = nn.ModuleList(modules).train()
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    rest = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    optimizers = (
        Muon(matrices, _OPTIMIZER.muon_rate, _OPTIMIZER.weight_decay),
        torch.optim.AdamW(rest, _OPTIMIZER.rate, weight_decay=0, fused=True),
    )
    recent = 0.0
    for step in range(steps):
        loss = loss_of_a_batch()
        loss.backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate_share(step, steps, _OPTIMIZER)
            optimizer.step()
            optimizer.zero_grad()
        recent += (loss.item() - recent) / min(step + 1, 50)
        yield recent
    model.eval()


def _read_samples(
    data: Demonstrations, sizes: Mapping[str, tuple[int, int]], text: TextTokenizer, actions: ActionFormat
) -> _Samples:
    frames: dict[str, list[NDArray[np.uint8]]] = {camera: [] for camera in sizes}
    words, chunks, states = [], [], []
    for trajectory in data.read(list(sizes), evenly(len(data), _MOST_TRAJECTORIES)):
        windows = cut_windows(trajectory, actions.horizon)
        kept = evenly(len(windows.current), _WINDOWS_PER_TRAJECTORY)
        counts = np.bincount(text.encode(trajectory.instruction), minlength=text.size)
        for frame, chunk in zip(windows.current[kept], windows.chunks[kept], strict=True):
            for camera, size in sizes.items():
                frames[camera].append(resize(trajectory.images[camera][frame], size).copy())
            words.append(counts)
            chunks.append(normalise(chunk, actions).ravel())
            states.append(trajectory.states[[frame, -1]].ravel())
    standardised = (states - np.mean(states, axis=0)) / (np.std(states, axis=0) + 1e-3)
    tensors = (torch.tensor(np.array(rows), dtype=torch.float32) for rows in (words, chunks, standardised))
    return _Samples({camera: np.stack(images) for camera, images in frames.items()}, *tensors)
