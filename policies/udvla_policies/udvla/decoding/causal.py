"""Greedy left-to-right decoding by Jacobi iteration. A window of one token is plain autoregression."""

import numpy as np
from torch import Tensor

from udvla_policies.udvla.decoding.denoising import Slots
from udvla_policies.udvla.inference.backbone import KVCache


def fill_greedily(
    kv_cache: KVCache, ids: Tensor, visible_until: Tensor, slots: Slots, window: int, end_id: int | None
) -> None:
    """Write the greedy tokens into the columns `slots` of `ids`. What stands there now is the first guess.

    Each pass predicts a whole window from the last guess, until the guess reproduces itself. As each
    pass gets at least one more token right, the result is that of one token at a time. With `end_id`,
    whatever follows that token in a row is left unfinished.
    """
    ended = np.zeros(len(ids), dtype=bool)
    for start in range(slots.start, slots.stop, window):
        stop = min(start + window, slots.stop)
        columns = kv_cache.columns[start:stop].expand(len(ids), -1)
        guess, idle = ids[:, start:stop], ended
        for passes_left in reversed(range(stop - start)):
            states = kv_cache.run(ids[:, : stop - 1], visible_until, columns, idle)
            kv_cache.cached = start - 1
            tokens = slots.head.ids[slots.logits(kv_cache, states, columns).argmax(-1)]
            if passes_left:
                idle = ended | _is_fixed_point(guess, tokens, end_id).cpu().numpy()
            guess.copy_(tokens)
            if idle.all():
                break
        kv_cache.cached = stop - 1
        if end_id is not None:
            ended = ended | (guess == end_id).any(1).cpu().numpy()
            if ended.all():
                return


def _is_fixed_point(guess: Tensor, tokens: Tensor, end_id: int | None) -> Tensor:
    changed = guess != tokens
    if end_id is not None:
        changed &= (tokens == end_id).cumsum(1) == 0
    # The last token of the window is no input to the pass.
    return ~changed[:, :-1].any(1)
