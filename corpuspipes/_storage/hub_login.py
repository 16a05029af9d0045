"""Where the Hugging Face Hub is, and the user's token for it."""

import os
from importlib.util import find_spec

HUB = "https://huggingface.co"


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")


def login() -> dict[str, str]:
    """The header, if there is a token. Only huggingface_hub knows of one that `hf auth login` has stored."""
    if find_spec("huggingface_hub"):
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        return {name: value for name, value in build_hf_headers().items() if name == "authorization"}
    return {"authorization": f"Bearer {token}"} if (token := os.environ.get("HF_TOKEN", "").strip()) else {}
