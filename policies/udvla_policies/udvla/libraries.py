"""The versions that UD-VLA needs. The harness itself needs none of them, so it installs beside any model."""

from importlib import metadata

from packaging.version import Version

from udvla_bench import UsageError

FLOORS = {
    "torch": "2.11",
    "transformers": "5.17",
    "tokenizers": "0.22",
    "huggingface_hub": "1",
    "safetensors": "0.5",
}
TRAINING_FLOORS = {**FLOORS, "accelerate": "1.10"}


def require_libraries(floors: dict[str, str] = FLOORS) -> None:
    """Imports none of them."""
    for name, floor in floors.items():
        try:
            found = metadata.version(name)
        except metadata.PackageNotFoundError:
            found = None
        if found is None or Version(found).release < Version(floor).release:
            raise UsageError(
                f"UD-VLA needs {name} {floor} or later, and this environment has {found or 'none'}. In the "
                "udvla-bench folder run pip install '.[udvla]', in a new environment if another model needs "
                "these."
            )
