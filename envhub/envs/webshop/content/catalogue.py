"""A catalog's index: built once by streaming, kept in the cache, and memory-mapped."""

import hashlib
import json
import random
import weakref
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from envhub.envs.webshop.content.goals import GOAL_SETS, SEED, GoalTable, GoalWriter
from envhub.envs.webshop.content.mapped_files import MappedTexts, text_writer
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
        """The name that `info["source"]` gives these products."""

    def entries(self) -> Iterator[ProductEntry]:
        """The products, in order."""


class Catalogue:
    """Products, search and goals. It is read-only: copies of an environment share it."""

    def __init__(self, source: ProductSource, folder: Path) -> None:
        self.source = source
        self.folder = folder
        self._products = MappedTexts(folder, "products")
        self._listings = MappedTexts(folder, "listings")
        self.search = SearchIndex(folder)
        self.goals = {name: GoalTable(folder, name, self.product) for name in GOAL_SETS}

    def __len__(self) -> int:
        return len(self._products)

    def product(self, position: int) -> Product:
        return Product._make(json.loads(self._products[position]))

    def listing(self, position: int) -> list[str]:
        """A product's ASIN, price label and title, without the cost of reading the rest."""
        return self._listings[position].split("\0", 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_catalogue, (self.source,)


_open_catalogues = weakref.WeakValueDictionary[tuple[ProductSource, Path], Catalogue]()


def open_catalogue(source: ProductSource) -> Catalogue:
    """The catalog of `source`. Its index is built first if the cache has no intact one."""
    key = hashlib.sha256(source.fingerprint().encode()).hexdigest()[:20]
    folder = cache_entry("webshop", f"index-v{INDEX_VERSION}-{key}")
    if (catalogue := _open_catalogues.get((source, folder))) is not None:
        return catalogue
    build_once(folder, _is_intact, partial(_build, source))
    catalogue = _open_catalogues[source, folder] = Catalogue(source, folder)
    return catalogue


def build_once(
    path: Path, is_intact: Callable[[Path], bool], build: Callable[[Path], object]
) -> None:
    """Build a cache entry unless it is intact. Of several processes, only one builds it."""
    if not is_intact(path):
        with locked(path):
            if not is_intact(path):
                with staged(path) as draft:
                    build(draft)


def _is_intact(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _MANIFEST).read_bytes())["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, KeyError):
        return False


def _build(source: ProductSource, folder: Path) -> None:
    folder.mkdir()
    rng = random.Random(SEED)
    search = SearchWriter()
    with (
        text_writer(folder, "products") as write_product,
        text_writer(folder, "listings") as write_listing,
        text_writer(folder, "synthetic") as write_synthetic,
        text_writer(folder, "human") as write_human,
    ):
        synthetic = GoalWriter("synthetic", write_synthetic)
        human = GoalWriter("human", write_human)
        for position, entry in enumerate(source.entries()):
            product = entry.product
            if len(entry.prices) == 2:
                product = product._replace(price=rng.uniform(*entry.prices))
            write_product(json.dumps(product, ensure_ascii=False, separators=(",", ":")))
            write_listing(f"{product.asin}\0{product.price_label}\0{product.title}")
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
