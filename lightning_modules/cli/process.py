"""TEMPORARY, until its last importers are changed."""

from envhub.integrations.transformers.hardware import prepare_process
from envhub.lightning_modules.training.process import quietly

_quiet = list[object]()


def prepare_command() -> None:
    prepare_process()
    _quiet.append(block := quietly())
    block.__enter__()
