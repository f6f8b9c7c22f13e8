"""The manual's shell commands run, page by page, in a folder outside the checkout."""

import shutil

import pytest

from tests.support.manual import PAGES, TUTORIALS, commands_of, follow
from tests.support.runs import ROOT, metrics, weights
from tests.support.servers import serving
from tests.support.tiny import tiny_policy
from tests.support.vision import save_vision_model

pytestmark = pytest.mark.learning

REFERENCE_PAGES = {page.stem: [page] for page in PAGES if commands_of(page)}
REFERENCE_PAGES["training"] += REFERENCE_PAGES.pop("export")  # which reads its run
RUNS = {
    "first-run": ["webshop"],
    "own-task": ["stock"],
    "strands-agent": ["maths", "sft"],
    "support-agent": ["support"],
    "sft-then-rl": ["sft", "rl"],
    "own-algorithm": ["tiny_grpo", "mine"],
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_policy(initializer_range=0.02, max_position_embeddings=8192).save(folder / "text")
    vision = save_vision_model(folder / "vision", "idefics3")
    with serving(lambda handler: handler.send_chat("wait")) as url:
        yield {"text": folder / "text", "vision": vision, "endpoint": url}


@pytest.mark.parametrize("name", REFERENCE_PAGES)
def test_the_commands_of_a_page_run_in_order(name, stand_ins, tmp_path):
    shutil.copytree(ROOT / "examples/stock", tmp_path, dirs_exist_ok=True)
    follow(REFERENCE_PAGES[name], tmp_path, stand_ins)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.reference] * ("sft" in page.stem))
        for page in TUTORIALS
        if page.stem != "gpus"  # tests/scale follows that one
    ],
)
def test_a_tutorial_leads_from_an_empty_folder_to_its_models(page, stand_ins, tmp_path, request):
    if request.node.get_closest_marker("reference"):
        stand_ins = stand_ins | {"games": request.getfixturevalue("roots") / "patched"}
    follow([page], tmp_path, stand_ins)
    for name in RUNS[page.stem]:
        run = tmp_path / "runs" / name
        assert any("train/lr" in row for row in metrics(run))
        assert weights(run / "model").isfinite().all()
