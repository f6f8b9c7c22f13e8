"""Finding and reading the official WebShop files."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from envhub.envs.webshop.content.products import (
    Instruction,
    ProductEntry,
    parse_product,
    required_field,
    text_list,
)
from envhub.envs.webshop.text.nouns import NOUNS_FILE, plain_nouns
from envhub.errors import DataError
from envhub.io.files import reading
from envhub.io.jsonstream import Progress, read_array, read_object

Size = Literal["small", "full"]

PRODUCT_FILES: dict[Size, str] = {"small": "items_shuffle_1000.json", "full": "items_shuffle.json"}
ATTRIBUTE_FILES: dict[Size, str] = {"small": "items_ins_v2_1000.json", "full": "items_ins_v2.json"}
HUMAN_FILE = "items_human_ins.json"

_MAX_HASHED_BYTES = 1 << 24
_NO_ATTRIBUTES = ["DUMMY_ATTR"]  # as in the original


@dataclass(frozen=True)
class OfficialFiles:
    """The files of one catalog, of which the first `limit` entries are used."""

    products: Path
    attributes: Path
    human: Path | None
    nouns: Path | None
    limit: int | None = None

    @classmethod
    def find(cls, folder: Path, size: Size | None = None, limit: int | None = None) -> Self:
        """The files in `folder`. With no `size`, the small catalog if it is there."""
        sizes = [size] if size else list(PRODUCT_FILES)
        found = next((s for s in sizes if (folder / PRODUCT_FILES[s]).is_file()), None)
        flag = " --full" if "full" in (size, found) else ""
        advice = f"`envhub data webshop{flag}` downloads it"
        if found is None:
            names = " or ".join(PRODUCT_FILES[s] for s in sizes)
            raise DataError(f"{folder} has no {names}: {advice}")
        if not (folder / ATTRIBUTE_FILES[found]).is_file():
            raise DataError(f"{folder} has no {ATTRIBUTE_FILES[found]}: {advice}")
        human = folder / HUMAN_FILE
        nouns = folder / NOUNS_FILE
        return cls(
            folder / PRODUCT_FILES[found],
            folder / ATTRIBUTE_FILES[found],
            human if human.is_file() else None,
            nouns if nouns.is_file() else None,
            limit,
        )

    def fingerprint(self) -> str:
        files = (self.products, self.attributes, self.human, self.nouns)
        return repr([self.limit, *(file and _fingerprint(file) for file in files)])

    def describe(self, products: int) -> str:
        nouns = f"nouns from {NOUNS_FILE}" if self.nouns else "nouns by plain rule"
        return f"official format ({self.products.name}, {products:,} products, {nouns})"

    def entries(self) -> Iterator[ProductEntry]:
        """The catalog in file order, without the entries that the original drops."""
        from tqdm import tqdm

        files = [f for f in (self.products, self.attributes, self.human, self.nouns) if f]
        size = sum(file.stat().st_size for file in files)
        with tqdm(desc="Indexing WebShop", total=size, unit="B", unit_scale=True, delay=2) as bar:
            details = _read_table(self.attributes, _parse_details, bar.update)
            human = _read_table(self.human, _parse_human, bar.update)
            nouns = _read_table(self.nouns, _parse_nouns, bar.update)
            for number, item in self.items(bar.update):
                asin = item["asin"]
                if self.nouns and asin not in nouns:
                    raise DataError(
                        f"{self.nouns} has no entry for product {asin}: build it again with "
                        "`envhub data webshop --nouns`, or remove it"
                    )
                attributes, synthetic = _take(details, asin) or (_NO_ATTRIBUTES, None)
                try:
                    product, prices = parse_product(item, attributes, _take(nouns, asin))
                except ValueError as error:
                    raise DataError(f"{self.products}, entry {number} ({asin}): {error}") from None
                if not self.nouns:
                    product = product._replace(nouns=plain_nouns(product.title))
                instruction = Instruction(*synthetic) if synthetic else None
                requests = [Instruction(*fields) for fields in _take(human, asin)]
                yield ProductEntry(product, prices, instruction, requests)

    def items(self, progress: Progress | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """The raw entries that the original keeps, each with its number in the file, from 1."""
        seen: set[str] = set()
        items = itertools.islice(read_array(self.products, progress), self.limit)
        for number, item in enumerate(items, 1):
            try:
                asin = required_field(item, "asin", str)
                if asin == "nan" or len(asin) > 10 or asin in seen:
                    continue
                required_field(item, "name", str)
            except ValueError as error:
                raise DataError(f"{self.products}, entry {number}: {error}") from None
            seen.add(asin)
            yield number, item
        if not seen:
            raise DataError(f"{self.products} holds no products")


def _fingerprint(path: Path) -> str:
    """The hash of a file. For a large file, the hash of its start, with its size and time."""
    with reading(path):
        with path.open("rb") as file:
            digest = hashlib.sha256(file.read(_MAX_HASHED_BYTES)).hexdigest()
        stat = path.stat()
    large = stat.st_size > _MAX_HASHED_BYTES
    return f"{digest} {stat.st_size} {stat.st_mtime_ns}" if large else digest


def _read_table(
    path: Path | None, parse: Callable[[Any], object], progress: Progress
) -> dict[str, str]:
    """A file keyed by ASIN. Values are held as JSON text, in a fraction of the objects' memory."""
    table = {}
    for asin, value in read_object(path, progress) if path else ():
        try:
            table[asin] = json.dumps(parse(value))
        except ValueError as error:
            raise DataError(f"{path}, product {asin}: {error}") from None
    return table


def _take(table: dict[str, str], asin: str) -> Any:
    return json.loads(table.pop(asin, "[]"))


def _parse_details(details: Any) -> tuple[list[str], Instruction | None]:
    attributes = text_list(details, "attributes")
    synthetic = None
    if details.get("instruction") is not None:
        text = required_field(details, "instruction", str)
        synthetic = Instruction(text, text_list(details, "instruction_attributes"))
    return attributes if "attributes" in details else _NO_ATTRIBUTES, synthetic


def _parse_human(requests: Any) -> list[Instruction]:
    return [
        Instruction(
            required_field(request, "instruction", str).strip("."),
            request["instruction_attributes"],
            text_list(request, "instruction_options"),
        )
        for request in required_field({"instructions": requests}, "instructions", list)
        if text_list(request, "instruction_attributes")
    ]


def _parse_nouns(nouns: Any) -> list[str]:
    return text_list({"nouns": nouns}, "nouns")
