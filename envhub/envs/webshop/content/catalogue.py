"""A catalogue's index: built once by streaming, kept in the cache, and memory-mapped."""

import hashlib
import json
import random
import weakref
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any, Protocol, Self

from envhub.envs.webshop.content.columns import Texts, TextWriter
from envhub.envs.webshop.content.goals import GOAL_SETS, SEED, Goals, GoalWriter
from envhub.envs.webshop.content.products import Product, ProductEntry
from envhub.envs.webshop.content.search import SearchIndex, SearchWriter
from envhub.io.cache import cache_entry, locked
from envhub.io.files import staged

INDEX_VERSION = 1  # part of the folder's name: an index of another version is simply not found
_MANIFEST = "manifest.json"


class ProductSource(Protocol):
    """Where products come from: the official files, or the generator."""

    def fingerprint(self) -> str:
        """A text that changes when the entries do."""

    def describe(self, products: int) -> str:
        """The content's name in results."""

    def entries(self) -> Iterator[ProductEntry]:
        """The products, in order."""


class Catalogue:
    """Products, search and goals. It is read-only: copies of an environment share it."""

    def __init__(self, content: ProductSource, folder: Path) -> None:
        self.content = content
        self.folder = folder
        self._products = Texts(folder, "products")
        self._listings = Texts(folder, "listings")
        self.search = SearchIndex(folder)
        self.goals = {name: Goals(folder, name, self.product) for name in GOAL_SETS}

    def __len__(self) -> int:
        return len(self._products)

    def product(self, position: int) -> Product:
        return Product._make(json.loads(self._products[position]))

    def listing(self, position: int) -> list[str]:
        """A product's ASIN, price label and title, without the cost of reading the rest."""
        return self._listings[position].split("\0", 2)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return open_catalogue, (self.content,)


_open: weakref.WeakValueDictionary[tuple[ProductSource, Path], Catalogue] = (
    weakref.WeakValueDictionary()
)


def open_catalogue(content: ProductSource) -> Catalogue:
    """The catalogue of `content`. Its index is built first if the cache has no intact one."""
    key = hashlib.sha256(content.fingerprint().encode()).hexdigest()[:20]
    folder = cache_entry("webshop", f"index-v{INDEX_VERSION}-{key}")
    if (catalogue := _open.get((content, folder))) is not None:
        return catalogue
    if not _is_intact(folder):
        with locked(folder):
            if not _is_intact(folder):
                with staged(folder) as draft:
                    _build(content, draft)
    catalogue = _open[content, folder] = Catalogue(content, folder)
    return catalogue


def _is_intact(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _MANIFEST).read_bytes())["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, KeyError):
        return False


def _build(content: ProductSource, folder: Path) -> None:
    folder.mkdir()
    rng = random.Random(SEED)
    search = SearchWriter()
    with (
        TextWriter(folder, "products") as products,
        TextWriter(folder, "listings") as listings,
        TextWriter(folder, "synthetic") as synthetic_texts,
        TextWriter(folder, "human") as human_texts,
    ):
        synthetic = GoalWriter("synthetic", synthetic_texts)
        human = GoalWriter("human", human_texts)
        for position, entry in enumerate(content.entries()):
            product = entry.product
            if len(entry.prices) == 2:
                product = product._replace(price=rng.uniform(*entry.prices))
            products.append(json.dumps(product, ensure_ascii=False, separators=(",", ":")))
            listings.append(f"{product.asin}\0{product.price_label}\0{product.title}")
            search.add(product)
            if entry.synthetic:
                synthetic.add(entry.synthetic, product, position)
            for instruction in entry.human:
                human.add(instruction, product, position)
    synthetic.save(folder, copy(rng))  # the original loads one set, right after the prices
    human.save(folder, copy(rng))
    search.save(folder)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
    (folder / _MANIFEST).write_text(json.dumps({"version": INDEX_VERSION, "sizes": sizes}))
