"""The keys of openpi's messages. The defaults are those of its own example client."""

from typing import Annotated

from pydantic import BeforeValidator

from udvla_bench.core.options import Options

OptionalKey = Annotated[
    str | None, BeforeValidator(lambda key: None if str(key).lower() in ("", "none") else key)
]


class OpenpiKeys(Options):
    main_key: OptionalKey = "observation/image"
    """The main camera's key in a request. "none" leaves it out, as for the next two."""
    wrist_key: OptionalKey = "observation/wrist_image"
    state_key: OptionalKey = "observation/state"
    prompt_key: str = "prompt"
    actions_key: str = "actions"
    """The chunk's key in a reply."""

    def camera_keys(self) -> dict[str, str]:
        keys = {"main": self.main_key, "wrist": self.wrist_key}
        return {camera: key for camera, key in keys.items() if key}
