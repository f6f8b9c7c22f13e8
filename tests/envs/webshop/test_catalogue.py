"""Reading the official files, and the index that is built from them."""

import gc
import json
import subprocess
import sys

import gymnasium as gym
import pytest

from envhub import DataError
from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.official import OfficialFiles
from tests.support.catalogues import DETAILS, ITEMS, item, write_catalogue
from tests.support.toys import SHOP

PRODUCTS = "items_shuffle_1000.json"


def load(folder, **kwargs):
    catalogue = open_catalogue(OfficialFiles.find(folder, **kwargs))
    return [catalogue.product(position) for position in range(len(catalogue))]


def source(folder, **kwargs):
    return gym.make(SHOP, data_dir=folder, split="all", **kwargs).reset(seed=0)[1]["source"]


def built(cache):
    return list((cache / "webshop").glob("*"))


def test_fields_are_normalised_as_in_the_original(tmp_path):
    socks, ranged, lamp = load(write_catalogue(tmp_path))
    assert (socks.options, socks.query) == (
        {"size": ["s", "m | l"], "color": ["red", "black2626"]},
        "socks",
    )
    assert (ranged.price_label, ranged.bullets) == ("$1003.78 to $1011.38", ["One point"])
    assert 1003.78 < ranged.price < 1011.38
    assert (lamp.price, lamp.attributes, ranged.attributes) == (100.0, ["DUMMY_ATTR"], [])


def test_the_limit_counts_entries_before_any_are_dropped(tmp_path):
    items = [
        ITEMS[0],
        {"asin": "nan", "name": float("nan")},
        item("A1", "Again"),
        item("X" * 11, "Long"),
        *ITEMS[1:],
    ]
    write_catalogue(tmp_path, items)
    assert [product.asin for product in load(tmp_path)] == ["A1", "A2", "A3"]
    assert [product.asin for product in load(tmp_path, limit=5)] == ["A1", "A2"]


def test_the_source_says_which_files_and_nouns(tmp_path):
    write_catalogue(tmp_path, suffix="")
    assert (
        source(tmp_path)
        == "official format (items_shuffle.json, 3 products, nouns by plain rule), synthetic goals"
    )
    assert source(tmp_path, suggest_query=True, max_results=1).endswith(
        "max_results=1, suggest_query"
    )
    assert load(tmp_path)[2].nouns == ["desk", "lamp"]
    write_catalogue(tmp_path, ITEMS[:2], title_nouns={"A1": ["socks"], "A2": []})
    assert f"{PRODUCTS}, 2 products, nouns from title_nouns.json" in source(tmp_path)
    assert load(tmp_path)[0].nouns == ["socks"]
    with pytest.raises(DataError, match=r"title_nouns\.json has no entry for product A3"):
        source(tmp_path, catalogue="full")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    expected = load(write_catalogue(tmp_path / "plain"))
    folder = write_catalogue(tmp_path / "my données")
    for path in folder.iterdir():
        text = json.dumps(json.loads(path.read_text()), indent="\t", ensure_ascii=False)
        path.write_text(text, encoding=encoding, newline="\r\n")
    assert load(folder) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (PRODUCTS, json.dumps(ITEMS)[:-30], "ends too early"),
        (PRODUCTS, "", "ends too early"),
        (PRODUCTS, "[]", "holds no products"),
        (PRODUCTS, "[3]", "entry 1: expected an object"),
        (PRODUCTS, json.dumps([ITEMS[0], {"asin": "B"}]), "entry 2: 'name' is missing"),
        (PRODUCTS, json.dumps([item("B", "b", pricing="12 EUR")]), r"entry 1 \(B\): 'pricing'"),
        (PRODUCTS, json.dumps([item("B", "b", customization_options={"a": ["b"]})]), "'value'"),
        (PRODUCTS, None, "has no"),
        ("items_ins_v2_1000.json", None, "has no"),
        (
            "items_ins_v2_1000.json",
            '{"A1": {"attributes": "warm"}}',
            "A1: 'attributes' must be a list",
        ),
        ("items_ins_v2_1000.json", '{"A1": null}', "product A1"),
        ("items_human_ins.json", '{"A1": [7]}', "product A1"),
        ("title_nouns.json", "[]", "expected a JSON object"),
    ],
    ids=range(13),
)
def test_a_damaged_file_is_named_and_nothing_is_cached(tmp_path, cache, name, content, message):
    path = write_catalogue(tmp_path / "data") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(DataError, match=message) as error:
        source(path.parent)
    assert name in str(error.value)
    assert not built(cache)


def test_too_many_goals_are_refused_at_once(tmp_path):
    options = {f"group {n}": [*"0123456789"] for n in range(30)}
    with pytest.raises(DataError, match="limit of 200,000,000 goals"):
        load(write_catalogue(tmp_path, [item("A1", "Socks", options)], DETAILS))


@pytest.mark.parametrize(
    ("folder", "message"), [("absent", "does not exist"), ("official", "envhub data webshop")]
)
def test_a_missing_folder(cache, folder, message):
    with pytest.raises(DataError, match=message):
        source(folder)


def test_an_index_is_reused_mended_and_never_stale(tmp_path, cache):
    folder = write_catalogue(tmp_path / "data")
    files, expected = sorted(folder.iterdir()), load(folder)
    [index] = built(cache)
    made_at = (index / "products.utf8").stat().st_mtime_ns
    gc.collect()
    assert (load(folder), (index / "products.utf8").stat().st_mtime_ns) == (expected, made_at)
    gc.collect()
    (index / "products.utf8").write_text("cut")
    (index.parent / f".{index.name}.0123abcd.draft").mkdir()  # as a killed build leaves
    assert (load(folder), built(cache), sorted(folder.iterdir())) == (expected, [index], files)
    write_catalogue(folder, [item("A1", "Cool Wool Socks")])
    assert load(folder)[0].title == "Cool Wool Socks"


def test_processes_that_start_together_share_one_index(cache):
    code = f"import gymnasium as g; print(g.make('envhub:{SHOP}', num_products=3000).reset(seed=0))"
    runs = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert ([run.returncode for run in runs], len(built(cache))) == ([0, 0, 0], 1)


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file")
    with pytest.raises(DataError, match="ENVHUB_CACHE"):
        gym.make(SHOP)
