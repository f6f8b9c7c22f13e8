"""The nouns of product titles, on which the reward's product-type factor depends."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from envhub.envs.webshop.text.analysis import STOP_WORDS
from envhub.errors import MissingExtraError, describe
from envhub.extras import require_extra
from envhub.io.files import staged

NOUNS_FILE = "title_nouns.json"
_TAGGER = "en_core_web_sm"
_LETTERS = re.compile("[a-z]+")


def plain_nouns(title: str) -> list[str]:
    """The stand-in for a tagger: every run of letters that is not a stop word."""
    return [word for word in _LETTERS.findall(title.lower()) if word not in STOP_WORDS]


class NounTagger:
    """Finds nouns as the original does, with spaCy's small English model."""

    def __init__(self) -> None:
        require_extra("spacy", "Tagging titles")
        try:
            import spacy

            self._nlp = spacy.load(_TAGGER, exclude=["parser", "ner", "lemmatizer"])
        except ImportError as error:
            raise MissingExtraError(f"spaCy does not import: {describe(error)}") from error
        except OSError as error:
            raise MissingExtraError(
                f"spaCy's model {_TAGGER} is not installed: run python -m spacy download {_TAGGER}"
            ) from error

    def write_table(self, titles: Iterable[tuple[str, str]], path: Path) -> None:
        """Tag each (title, ASIN) pair, and write the nouns by ASIN to `path`."""
        tagged = tqdm(self._nlp.pipe(titles, as_tuples=True), desc="Tagging titles", unit="")
        with staged(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.write("{")
            for count, (title, asin) in enumerate(tagged):
                nouns = [word.text.lower() for word in title if word.pos_ in ("NOUN", "PROPN")]
                file.write(f"{',' if count else ''}\n{json.dumps(asin)}: {json.dumps(nouns)}")
            file.write("\n}\n")
