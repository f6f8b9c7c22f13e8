"""The tutorial on GPUs, with real DeepSpeed and vLLM on the CPU."""

import pytest

from tests.support.manual import follow
from tests.support.runs import ROOT, metrics

pytestmark = pytest.mark.scale


def test_the_tutorial_passes_its_preflight_and_trains(model, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    printed = follow([ROOT / "docs/tutorials/gpus.md"], tmp_path, {"text": model})
    assert "All checks passed." in printed
    assert "VLLMSampler" in (tmp_path / "runs/webshop/config.yaml").read_text()
    assert any("train/sampler_gap" in row for row in metrics(tmp_path / "runs/webshop"))
