import random
from difflib import SequenceMatcher

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.envs.webshop.content import search
from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.generator import GeneratedProducts
from envhub.envs.webshop.text import words
from envhub.envs.webshop.text.analysis import analyse
from envhub.envs.webshop.text.similarity import similar


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (
            "1.5oz 2,000 U.S.A. x_y color:black size:8 t-shirt",
            "1.5oz 2,000 u.s.a x_y color:black size 8 t shirt",
        ),
        ("The men's and women\u2019s it's __", "men women"),
        ("caresses ponies agreed hopping filing sky happy", "caress poni agre hop file sky happi"),
        (
            "relational analogies possibly electricity adoption controlling",
            "relat analog possibl electr adopt control",
        ),
        ("crème™ 手机 ★★ カタカナ 👍🏻", "crème ™ 手 机 ★ ★ カタカナ 👍🏻"),
        ("x" * 300, "x" * 255 + " " + "x" * 45),
    ],
    ids=range(6),
)
def test_analysis(text, terms):
    assert analyse(text) == terms.split()


@given(st.text("ab12_.,:;'\" -#", max_size=14))
def test_the_ascii_shortcut_agrees_with_the_scanner(text):
    assert words.split_words(text) == list(words._scan(text))


def test_pruning_never_changes_a_ranking(monkeypatch):
    monkeypatch.setattr(search, "_PRODUCTS_PER_CHUNK", 700)
    catalogue, rng = open_catalogue(GeneratedProducts(3001)), random.Random(0)
    for _ in range(300):
        texts = [catalogue.product(rng.randrange(3001)).searchable_text() for _ in range(2)]
        terms, limit = (
            rng.choices(analyse(" ".join(texts)), k=rng.randint(1, 15)),
            rng.choice([1, 50]),
        )
        rankings = []
        for threshold in (0, 10**9):
            monkeypatch.setattr(search, "_PRUNE_ABOVE_POSTINGS", threshold)
            rankings.append([array.tolist() for array in catalogue.search.rank(terms, limit)])
        assert rankings[0] == rankings[1]
        assert all(
            set(terms) & set(analyse(catalogue.product(p).searchable_text()))
            for p in rankings[0][0][:3]
        )


WORD_SETS = st.frozensets(
    st.sampled_from(["machine", "machines", "wash", "washes", "x", "eco", "ecos"])
)


@given(WORD_SETS, WORD_SETS)
def test_the_bounds_in_similar_change_no_verdict(a, b):
    shared = sorted(a & b)
    i, x, y = (" ".join(shared + sorted(rest)) for rest in ((), a - b, b - a))
    best = max(
        round(100 * SequenceMatcher(None, *pair).ratio()) for pair in [(i, x), (i, y), (x, y)]
    )
    assert similar(a, b) == bool(a and b and best > 85)
