"""Recognition of summary rows, such as "Mean" or "Std. Dev.", from the row labels alone.

A mean that counts as a specimen narrows the spread, and a specimen that counts as a statistic is lost data. So a label
that could be either is compared with the table's other labels, and is a specimen unless they indicate otherwise.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .cells import is_blank
from .containers import LabelledValues, adapt_container
from .labels import column_labels, row_labels
from .parallel import ALONE, Comm, warn

# Statistics with any text before or after them: "Mean batch A", "Oak Total".
_FULL_TERMS = (
    r"mean|average|median|sub ?total|total|variance|(?:standard|std|st) ?(?:deviation|dev|error|err)(?: ?[ps])?"
    r"|coef(?:f|ficient)? (?:of )?var(?:iation)?|percentile|quartile|quantile|skewness|kurtosis"
    r"|mittelwert|durchschnitt|standardabweichung|(?:zwischen|gesamt)?summe|moyenne|ecart type|promedio"
)
# Statistics alone or with the name of a group. With other text they name specimens: "Max-3", "Std 1", "min cure".
_SHORT_TERMS = r"minimum|maximum|min|max|std|avg|sum|count|range|iqr|s ?d|s ?e|c ?v|s ?e ?m|c ?o ?v|rsd|var|all|n"
_GROUP_QUALIFIER = re.compile(r"(?:of|for|per)\b.*|(?:batch|lot|group|series)\b.*|overall|grand|all|values?")
_PATTERNS = [
    (re.compile(pattern.format(terms)), terms is _FULL_TERMS)
    for terms in (_FULL_TERMS, _SHORT_TERMS)
    for pattern in (r"(?P<term>{})(?: (?P<qualifier>.+))?", r"(?P<qualifier>.+) (?P<term>{})")
]
_UNIT = re.compile(r"[(\[][^)\]]*[a-z%][^)\]]*[)\]]")  # "(%)", "[bar]", "(n = 20)"
_SERIAL_NUMBER = re.compile(r"[a-z]+-\d+")
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?) ?%")
_EXTREMA = {"min", "max"}
# Alone, these also occur in series of specimen codes: "M", "N", "O" or "SC", "SD", "SE".
_CODE_LIKE_TERMS = {"n", "sd", "se", "cv", "sem", "cov", "rsd", "var", "all"}


class _Match(NamedTuple):
    term: str
    qualifier: str
    is_full_term: bool


def omit_statistic_rows(table: Any, name: str, comm: Comm = ALONE) -> Any:
    """Return `table` without the rows whose label names a statistic, and list those in a warning."""
    table = adapt_container(table, name)
    rows, columns = row_labels(table, name), column_labels(table, name)
    if rows is None or isinstance(table, Mapping) or not (statistics := find_statistic_rows(rows.names)):
        return table
    omitted = [rows.names[index] for index in sorted(statistics)]
    warn(
        comm,
        f"Omitted {len(omitted)} row(s) of {name} whose label names a statistic: {', '.join(map(repr, omitted))}. "
        "Rename any that is a measurement.",
    )
    kept = [index for index in range(len(rows.names)) if index not in statistics]
    cells = np.asarray(table)[kept]
    return LabelledValues(cells, [rows.names[index] for index in kept], columns.names if columns else None)


def find_statistic_rows(labels: Sequence[Hashable]) -> set[int]:
    """Return the indices of the labels that name a statistic, in any letter case."""
    texts = [_normalize_label(label) for label in labels]
    matches = {row: match for row, text in enumerate(texts) if (match := _match_term(text))}
    percentages = {row: float(found[1]) for row, text in enumerate(texts) if (found := _PERCENTAGE.fullmatch(text))}
    names = [text for row, text in enumerate(texts) if text and row not in matches and row not in percentages]

    group_names = {match.qualifier for match in matches.values() if match.is_full_term}
    # A term in the name of most rows describes the specimens: "S1 mean", "S2 mean", … average repeated readings.
    for term, count in Counter(match.term for match in matches.values() if match.qualifier).most_common(1):
        if count > max(len(names), 1):
            matches = {row: match for row, match in matches.items() if match.term != term or not match.qualifier}

    statistics: set[int] = set()
    for row, match in matches.items():
        if match.is_full_term:
            is_statistic = True
        elif match.qualifier:
            names_group = match.term not in _CODE_LIKE_TERMS and bool(_GROUP_QUALIFIER.fullmatch(match.qualifier))
            is_statistic = names_group or match.qualifier in group_names
        else:
            is_statistic = row - 1 in statistics or not _resembles_names(match.term, names, len(matches))
        if is_statistic:
            statistics.add(row)
    extrema = {row for row in statistics if matches[row].term in _EXTREMA}
    return statistics | _find_quantile_rows(percentages, extrema, len(names))


def _normalize_label(label: Hashable) -> str:
    """Return the label in lower case without accents. For a MultiIndex, join the levels that are not blank."""
    levels = label if isinstance(label, tuple) else (label,)
    texts = [str(level) for level in levels if not is_blank(level)]
    if texts and (_match_term(last := texts[-1].casefold()) or _PERCENTAGE.fullmatch(last)):
        texts = texts[-1:]  # the other levels name the group, as in the result of groupby().describe()
    decomposed = unicodedata.normalize("NFKD", " ".join(texts))
    return "".join(character for character in decomposed if not unicodedata.combining(character)).casefold().strip()


def _split_words(text: str) -> list[str]:
    """Return the alphanumeric words of `text`, without a bracketed unit."""
    return re.findall(r"[^\W_]+", _UNIT.sub(" ", text))


def _match_term(text: str) -> _Match | None:
    """Return the statistical term with which `text` starts or ends, and the rest of `text`."""
    if _SERIAL_NUMBER.fullmatch(text):
        return None
    words = " ".join(_split_words(text))
    for pattern, is_full_term in _PATTERNS:
        if found := pattern.fullmatch(words):
            return _Match(found["term"].replace(" ", ""), found["qualifier"] or "", is_full_term)
    return None


def _resembles_names(term: str, names: list[str], match_count: int) -> bool:
    """Return whether a short term has the form of the specimens' `names`."""
    words = [word for name in names if (word := "".join(_split_words(name))).isalpha()]
    if term in _EXTREMA:  # also given names
        return match_count == 1 and 2 * len(words) > len(names)
    return term in _CODE_LIKE_TERMS and any(len(word) == len(term) for word in words)


def _find_quantile_rows(percentages: dict[int, float], extrema: set[int], name_count: int) -> set[int]:
    """Return the rows such as "25%" if they are quantiles, and none if they may be specimens named by a content."""
    levels = set(percentages.values())
    summary_rows = extrema | percentages.keys()
    is_between_extrema = all({row - 1, row + 1} <= summary_rows for row in percentages)  # as describe() orders them
    are_usual_levels = levels <= {25, 50, 75} or all(level > 0 and 100 - level in levels for level in levels)
    is_minority = len(percentages) == len(levels) <= name_count / 2  # repeated levels are replicate specimens
    return set(percentages) if is_between_extrema or (are_usual_levels and is_minority) else set()
