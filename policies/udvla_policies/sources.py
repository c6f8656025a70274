"""Finding files that a user names by folder or Hub id."""

import re
from collections.abc import Sequence
from pathlib import Path

from udvla_bench import UsageError
from udvla_bench.toolkit import describe_download_failure

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def locate(source: str, patterns: Sequence[str], flag: str) -> Path:
    """The folder `source`, or a download of the matching files of that Hub id. `flag` is how it was named."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    if path.is_file():
        raise UsageError(f"{source} is a file. Name its folder: {flag}{path.parent}")
    if not _HUB_ID.fullmatch(source) or path.parent.is_dir():
        raise UsageError(f"There is no folder {source}. Give {flag}FOLDER, or a Hub id such as owner/name.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(source, allow_patterns=list(patterns)))
    except Exception as error:  # the client's own errors, its HTTP library's and the disk's
        raise download_failed(f"{source} (no such folder) from the Hugging Face Hub", error, flag) from None


def download_failed(what: str, error: Exception, flag: str) -> UsageError:
    return UsageError(
        f"Cannot download {what}: {describe_download_failure(error)}. Check the name and your access, "
        f"or copy the files here and give {flag}FOLDER."
    )
