"""A BM25 index that ranks exactly as the original's Lucene 8 does.

The search libraries differ in tokens, length rounding and arithmetic, and most of their top tens
differ with them. Here each term's share is computed in float32, as Lucene computes it.
"""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envhub.envs.webshop.content.mapped_files import (
    TermDictionary,
    load_array,
    load_numbers,
    save_array,
)
from envhub.envs.webshop.content.products import Product
from envhub.envs.webshop.text.analysis import analyse

MAX_QUERY_TERMS = 1024  # Lucene's limit on distinct terms

_K1 = np.float32(0.9)
_B = np.float32(0.4)
_EXACT_LENGTHS = 24
_PRODUCTS_PER_CHUNK = 20_000
_PRUNE_ABOVE_POSTINGS = 50_000
_ROUNDING_SLACK = 1e-3  # far above float32's error, so pruning never drops a product that ties

Positions = NDArray[np.intp]
Scores = NDArray[np.float32]


class SearchWriter:
    """Collects products in file order, then writes the index."""

    def __init__(self) -> None:
        self._term_ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._terms = array("i")  # each product's distinct terms
        self._counts = array("i")  # how often the product has each of them
        self._ends = array("q", [0])
        self._lengths = array("i")
        self._asins: list[str] = []

    def add(self, product: Product) -> None:
        terms = analyse(product.searchable_text())
        counts = Counter(terms)
        # No term has a space, so the two kinds of listing can share the terms' postings.
        counts[f"<c> {product.category}"] = 1
        counts[f"<q> {product.query}"] = 1
        self._terms.extend(map(self._term_ids.__getitem__, counts))
        self._counts.extend(counts.values())
        self._ends.append(len(self._terms))
        self._lengths.append(len(terms))
        self._asins.append(product.asin)

    def save(self, folder: Path) -> None:
        by_asin = sorted(range(len(self._asins)), key=self._asins.__getitem__)
        save_array(folder, "asin_ranks", np.argsort(by_asin), np.int32)
        TermDictionary.save(folder, "terms", self._term_ids)

        terms = np.asarray(self._terms)
        counts = np.asarray(self._counts)
        ends = np.asarray(self._ends)
        lengths = np.asarray(self._lengths)
        frequencies = np.zeros(len(self._term_ids), np.int64)
        np.add.at(frequencies, terms, 1)
        starts = np.concatenate([[0], np.cumsum(frequencies)])
        indexed = int(np.count_nonzero(lengths)) or 1
        mean_length = np.float32((int(lengths.sum()) or 1) / indexed)
        norms = 1 / (_K1 * ((1 - _B) + _B * _stored_lengths(lengths) / mean_length))

        # A counting sort by term, a chunk at a time: one argsort of it all would double the memory.
        products = np.empty(len(terms), np.int32)
        divisors = np.empty(len(terms), np.float32)
        filled = starts[:-1].copy()
        for first in range(0, len(lengths), _PRODUCTS_PER_CHUNK):
            bounds = ends[first : first + _PRODUCTS_PER_CHUNK + 1]
            chunk = slice(bounds[0], bounds[-1])
            owners = first + np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            order = np.argsort(terms[chunk], kind="stable")
            present, begins, sizes = np.unique(
                terms[chunk][order], return_index=True, return_counts=True
            )
            places = np.repeat(filled[present] - begins, sizes) + np.arange(len(order))
            products[places] = owners[order]
            divisors[places] = (1 + counts[chunk].astype(np.float32) * norms[owners])[order]
            filled[present] += sizes

        idf = np.log(1 + (indexed - frequencies + 0.5) / (frequencies + 0.5))
        save_array(folder, "idf", idf, np.float32)
        save_array(folder, "posting_starts", starts, np.int64)
        save_array(folder, "posting_products", products, np.int32)
        save_array(folder, "posting_divisors", divisors, np.float32)


def _stored_lengths(lengths: NDArray[np.int32]) -> Scores:
    """The lengths as Lucene stores them in a byte: exact if small, or else the top four bits."""
    excess = np.maximum(lengths - _EXACT_LENGTHS, 0)
    dropped_bits = np.maximum(np.frexp(excess)[1] - 4, 0)
    return np.asarray(lengths - excess + (excess >> dropped_bits << dropped_bits), np.float32)


class SearchIndex:
    """Finds products, as their positions in the catalogue.

    A term of weight w adds `w - w / divisor` to each product that has it.
    """

    def __init__(self, folder: Path) -> None:
        self._terms = TermDictionary(folder, "terms")
        self._idf = load_numbers(folder, "idf")
        self._starts = load_numbers(folder, "posting_starts")
        self._products = load_array(folder, "posting_products")
        self._divisors = load_array(folder, "posting_divisors")
        self._asin_ranks = load_array(folder, "asin_ranks")

    def listing(self, key: str) -> list[int]:
        """The products of `<c> category` or `<q> query`, in file order."""
        term = self._terms.find(key)
        return [] if term is None else self._products[self._span(term)].tolist()

    def rank(self, terms: Sequence[str], limit: int) -> tuple[Positions, Scores]:
        """The best `limit` products for analyzed terms, and their scores. Ties go by ASIN."""
        spans = []
        weights = []
        for text, count in Counter(terms).items():
            if (term := self._terms.find(text)) is not None:
                spans.append(self._span(term))
                weights.append(count * self._idf[term])
        if not spans:
            return np.empty(0, np.intp), np.empty(0, np.float32)
        if sum(span.stop - span.start for span in spans) > _PRUNE_ABOVE_POSTINGS:
            hits, totals = self._score_contenders(spans, np.array(weights, np.float32), limit)
        else:
            hits, totals = self._score_all(spans, np.array(weights, np.float32))
        scores = totals.astype(np.float32)
        if len(hits) > limit:
            keep = scores >= _kth_largest(scores, limit)
            hits = hits[keep]
            scores = scores[keep]
        order = np.lexsort((self._asin_ranks[hits], -scores))[:limit]
        return hits[order], scores[order]

    def _span(self, term: int) -> slice:
        return slice(self._starts[term], self._starts[term + 1])

    def _score_all(self, spans: Sequence[slice], weights: Scores) -> tuple[Positions, NDArray[Any]]:
        weight = weights.repeat([span.stop - span.start for span in spans])
        shares = weight - weight / np.concatenate([self._divisors[span] for span in spans])
        totals = np.bincount(np.concatenate([self._products[span] for span in spans]), shares)
        hits = (totals > 0).nonzero()[0]
        return hits, totals[hits]

    def _score_contenders(
        self, spans: Sequence[slice], weights: Scores, limit: int
    ) -> tuple[Positions, NDArray[np.float64]]:
        """Exact totals for all products that can reach the top (MaxScore, Turtle and Flood 1995).

        Heavy terms are added for every product that has them. Once the other terms together can't
        lift a new product to the top, they are only looked up for those still in the race.
        """
        pending = sorted(zip(weights, spans, strict=True), key=lambda pair: pair[0])
        remaining = float(weights.sum(dtype=np.float64)) + _ROUNDING_SLACK  # of pending terms
        totals = np.zeros(len(self._asin_ranks))
        threshold = 0.0  # at least `limit` products score this much
        while pending and remaining >= threshold:
            weight, span = pending.pop()
            remaining -= float(weight)
            products = self._products[span].astype(np.intp)
            raised = totals[products] + (weight - weight / self._divisors[span])
            totals[products] = raised
            leaders = raised[raised > threshold]
            if len(leaders) >= limit:
                threshold = _kth_largest(leaders, limit)
        hits = (totals > max(threshold - remaining, 0)).nonzero()[0]
        totals = totals[hits]
        for weight, span in reversed(pending):
            remaining -= float(weight)
            products = self._products[span]
            places = products.searchsorted(hits.astype(np.int32)).clip(max=len(products) - 1)
            shares = weight - weight / self._divisors[span][places]
            totals += np.where(products[places] == hits, shares, 0)
            keep = totals > _kth_largest(totals, limit) - remaining
            hits = hits[keep]
            totals = totals[keep]
        return hits, totals


def _kth_largest(values: NDArray[np.floating], k: int) -> float:
    return float(np.partition(values, -k)[-k])
