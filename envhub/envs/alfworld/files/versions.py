"""Identifying the version of a game file's rules and wording, whatever its spacing and comments.

The engine does not interpret them. It is exact for the versions whose digests are listed here.
"""

import hashlib
import json
import re
from functools import lru_cache

from envhub.envs.alfworld.world.game import GameVersion

_DOMAIN_DIGEST = "b0b8259a4e11c9f45e91"  # without the two optional clauses below
_SINK_CLAUSE = " ( receptacletype ?r sinktype )"
_HELP_CLAUSE = (
    " ( :action help :parameters ( ?a - agent ) :precondition ( ) :effect ( and ( checked ?a ) ) )"
)
# By the digest of a grammar without its task sentence and `help`.
_IS_OLD_DIALECT = {"6292e55ccc81687fb510": True, "039b9cc8fc6a6e32233e": False}

_STRING = r'"(?:[^"\\]|\\.)*"'
_GRAMMAR_TOKEN = re.compile(rf'"""|{_STRING}|#.*|\w+|\S')
_SENTENCE = re.compile(rf'("task"\s*:\s*\[\s*\{{\s*"rhs"\s*:\s*)({_STRING})')
_HELP = re.compile(  # among spaced tokens; the reply is given through a rule, or directly
    r' action help \{ template : : "help" ; feedback : : (?:"#help.feedback#" ; grammar : : """ '
    rf'\{{ "help.feedback" : \[ \{{ "rhs" : (?P<rule>{_STRING}) \}} \] \}} """|(?P<text>{_STRING}))'
    r" ; \}"
)
_MARKUP = frozenset("#{}[]")


def identify_version(domain: str, grammar: str) -> tuple[GameVersion, str]:
    """The game's version and its task sentence. Raises `ValueError` for an unknown version."""
    found = _SENTENCE.search(grammar)
    if not found:
        raise ValueError("its grammar has no task sentence")
    version = _identify(domain, grammar[: found.start(2)] + '""' + grammar[found.end(2) :])
    return version, _plain(json.loads(found[2]))


def is_old_dialect(grammar: str) -> bool:
    """Whether objects are put "in/on". This also works for an unknown version."""
    return "{o} in/on {r}" in grammar


@lru_cache(maxsize=16)
def _identify(domain: str, grammar: str) -> GameVersion:
    domain = " ".join(re.findall(r"[()]|[^\s()]+", re.sub(r";.*", "", domain.lower())))
    if _digest(domain.replace(_SINK_CLAUSE, "").replace(_HELP_CLAUSE, "")) != _DOMAIN_DIGEST:
        raise ValueError("its pddl_domain is not a version that the native engine knows")
    grammar = " ".join(token for token in _GRAMMAR_TOKEN.findall(grammar) if token[0] != "#")
    old_dialect = _IS_OLD_DIALECT.get(_digest(_HELP.sub("", grammar)))
    found = _HELP.search(grammar)
    if old_dialect is None or (_HELP_CLAUSE in domain and not found):
        raise ValueError("its grammar is not a version that the native engine knows")
    reply = None
    if found and _HELP_CLAUSE in domain:
        reply = _plain(json.loads(found["rule"]) if found["rule"] else found["text"][1:-1])
    return GameVersion(old_dialect, _SINK_CLAUSE in domain, reply)


def _plain(text: str) -> str:
    if not _MARKUP.isdisjoint(text):
        raise ValueError(f"its grammar computes the text {text[:60]!r}")
    return text.lstrip()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:20]
