"""Fetching the authors' FAST tokenizers."""

from pathlib import Path

from udvla_policies.sources import download_failed
from udvla_policies.udvla.released import FastFiles


def download_fast(files: FastFiles) -> Path:
    """The folder of a published action tokenizer, downloaded once and checked against its checksums."""
    import pooch

    folder = Path(pooch.os_cache("udvla-bench")) / files.url.rpartition("/")[2]
    checksums = {"tokenizer.json": files.tokenizer_sha256, "processor_config.json": files.config_sha256}
    try:
        for name, checksum in checksums.items():
            pooch.retrieve(f"{files.url}/{name}", f"sha256:{checksum}", fname=name, path=folder)
    except (OSError, ValueError) as error:
        raise download_failed(files.url, error, "-P action_tokenizer=") from None
    return folder
