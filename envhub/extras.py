"""The optional groups of dependencies, and the error that names a missing one."""

import importlib.util

from envhub.errors import MissingExtraError

_EXTRAS = {
    "train": (
        "torch",
        "transformers",
        "lightning",
        "jsonargparse",
        "omegaconf",
        "peft",
        "llguidance",
    ),
    "vllm": ("vllm",),
    "deepspeed": ("deepspeed",),
    "android": ("adbutils",),
    "docker": ("docker",),
    "miniwob": ("miniwob", "selenium"),
    "browsergym": ("playwright", "bs4", "lxml", "pyparsing", "miniwob"),
    "reasoning-gym": ("reasoning_gym",),
    "desktop": ("docx", "openpyxl", "pandas"),
    "documents": ("docx", "openpyxl", "pptx", "pypdf"),
    "figures": ("matplotlib",),
    "games": ("pygame",),
    "math": ("math_verify",),
    "mcp": ("mcp",),
    "mini-swe-agent": ("minisweagent",),
    "parquet": ("pyarrow",),
    "serve": ("fastapi", "uvicorn", "websockets"),
    "strands": ("strands",),
    "spacy": ("spacy",),
    "alfworld": ("alfworld", "textworld", "fast_downward"),
}


def require_extra(extra: str, feature: str) -> None:
    """Raise unless the packages of `extra` are installed. Imports none of them."""
    for module in _EXTRAS[extra]:
        if importlib.util.find_spec(module) is None:
            raise MissingExtraError(
                f"{feature} needs the '{extra}' extra ({module} is missing): "
                f'run pip install ".[{extra}]" in an EnvHub checkout. '
                "To install from a wheel, replace the dot with the wheel's path."
            )
