"""The files of a folder are compiled together, so a name that is private to one must be unique.

The compiler reports most clashes, but only among the files that share a group today, and it takes
two functions of one name for overloads.
"""

import functools
import itertools
import re
from typing import NamedTuple

from testbed.program import ROOT

TEXT = re.compile(r"""R"(\w*)\(.*?\)\1"|'"'|"(?:\\.|[^"\\\n])*"|//(?! namespace)[^\n]*""", re.S)
# clang-format starts every declaration of a namespace in the first column.
DECLARATION = re.compile(
    r"(?:(?:(?:class|struct|enum class|enum|union|concept) |using (?:\w*::)*)(\w+)(?= [{:=f]|;)"
    r"|(?!using|namespace|template|static_assert|class|struct)[\w\[][^(=]*?[ *&](\w+)[({\[ ;]"
    r"(?:(?<! )|=))"
)


class Name(NamedTuple):
    scope: tuple[str, ...]
    word: str
    private: bool
    line: str


def declared(text):
    """Yields the names that `text` declares directly in a namespace."""
    scopes = []
    for line in TEXT.sub("", text).splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif found := DECLARATION.match(line):
            scope = tuple(part for scope in scopes if scope for part in scope.split("::"))
            private = "" in scopes or line.startswith("static ")
            yield Name(scope, found[1] or found[2], private, line)


def clash(ours, theirs):
    """Whether `ours` can hide or overload `theirs`. An alias may be repeated."""
    nested = ours.scope[: len(theirs.scope)] == theirs.scope
    repeated = ours.line.startswith("using ") and ours.line == theirs.line
    return ours.word == theirs.word and nested and not repeated


@functools.cache
def headers_of(file):
    named = re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    paths = [ROOT / top / name for name in named for top in ("include", "src", "tests")]
    direct = {path for path in paths if path.exists()}
    return direct.union(*map(headers_of, direct))


@functools.cache
def names_of(file):
    return list(declared(file.read_text()))


def clashes(folder):
    sources = sorted(folder.glob("*.cc"))
    seen = {}
    for file in sorted(set(sources).union(*map(headers_of, sources))):
        for name in names_of(file):
            seen.setdefault(name.word, []).append((file, name))
    for places in seen.values():
        for (file, ours), (other, theirs) in itertools.permutations(places, 2):
            if file in sources and other != file and ours.private and clash(ours, theirs):
                yield f"{file.relative_to(ROOT)}: {ours.word} is also in {other.name}"


def test_private_names_are_unique_in_their_folder():
    tops = ("src", "tests/unit", "tests/broker", "python")
    folders = {file.parent for top in tops for file in (ROOT / top).rglob("*.cc")}
    assert folders
    found = sorted({fault for folder in folders for fault in clashes(folder)})
    assert not found, "\n".join(found)


def test_declarations_are_found():
    text = """namespace a::b {
namespace {
constexpr int kLimit = 1;
const std::map<int, std::string> kNames{{1, "int Quoted();"}};
using Rows = std::span<int>;
using arrow::Type;
class Planner final : public Base {
  void Member();
};
template <typename T>
arrow::Result<std::vector<T>> Load(int at) {
void Planner::Member() {}
}  // namespace
const char* Shared();
}  // namespace a::b
"""
    assert [(name.word, name.private) for name in declared(text)] == [
        *((word, True) for word in ("kLimit", "kNames", "Rows", "Type", "Planner", "Load")),
        ("Shared", False),
    ]
