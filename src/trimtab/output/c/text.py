"""Users' words and arrays as C."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from ...core.arrays import Floats

# A header of one of these names would hide the standard one.
_STANDARD = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|"
    "std(arg|bool|def|int|io|lib)|string|tgmath|time|wchar|wctype",
    re.IGNORECASE,
)


def _plain(name: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return "_".join(re.findall("[A-Za-z0-9]+", letters))[:48].strip("_")


def identifier(name: str) -> str:
    """A prefix for C names, which is also safe as the name of a file."""
    plain = _plain(name)
    return plain if plain[:1].isalpha() and not _STANDARD.fullmatch(plain) else f"law_{plain}".strip("_")


def labels(names: Sequence[str]) -> list[str]:
    """Different endings for macros, numbered if the names alone would not do."""
    plain = [_plain(name).upper() for name in names]
    if all(plain) and len(set(plain)) == len(plain):
        return plain
    return [f"{index}_{name}".strip("_") for index, name in enumerate(plain)]


def comment(*paragraphs: str) -> str:
    """No text can end the comment, open another or make a trigraph."""
    blocks = []
    for paragraph in paragraphs:
        printable = "".join(c if c.isprintable() else " " for c in paragraph)
        safe = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)
        blocks.append("\n * ".join(textwrap.wrap(safe, 110, break_on_hyphens=False)))
    return "/* " + "\n *\n * ".join(blocks) + " */"


def wrapped(code: str, indent: int) -> str:
    """One statement, on lines of a readable length."""
    first, rest = " " * indent, " " * (indent + 4)
    return textwrap.fill(
        code, 118, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )


def spans(names: Sequence[str], box: Floats) -> str:
    """In full, since a bound may not hold past them."""
    return ", ".join(f"{name} from {low} to {high}" for name, (low, high) in zip(names, box, strict=True))


def entries(name: str, count: int) -> list[str]:
    return [f"{name}[{i}]" for i in range(count)]


def every(tests: Iterable[str]) -> str:
    return " && ".join(tests) or "1"


def gathered(name: str, values: Iterable[str]) -> str:
    return f"const tt_real {name}[] = {{{', '.join(values)}}};"


def defined(signature: str, statements: Iterable[str]) -> str:
    """A function. A statement may start with more indent."""
    body = "\n".join(wrapped(line.lstrip(), 4 + len(line) - len(line.lstrip())) for line in statements)
    return f"{wrapped(signature, 0)} {{\n{body}\n}}"


def array(c_type: str, name: str, entries: Iterable[object]) -> str:
    literals = [str(entry) for entry in entries]
    return wrapped(f"static const {c_type} {name}[{len(literals)}] = {{{', '.join(literals)}}};", 0)
