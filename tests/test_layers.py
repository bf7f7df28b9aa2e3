"""Each folder of the library includes only folders in rows above its own."""

import re

import pytest

from testbed.program import ROOT

ROWS = [
    {"base"},
    {"record"},
    {"registry", "kafka", "duck"},
    {"codec", "ops", "state"},
    {"lake", "topology"},
    {"runtime", "sql"},
    {"pipeline"},
    {"http"},
    {"cli"},
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)
# A user of the library compiles against only the standard library, Arrow and nlohmann_json.
OPEN_TO_USERS = re.compile(r"[a-z_]+|(arrow|nlohmann|tailrace)/.*")


def faults(path, text):
    """Yields what is wrong with the includes of the file at `path`, relative to the root."""
    public = path.startswith("include/")
    folder = path.removeprefix("src/").removeprefix("include/tailrace/").partition("/")[0]
    if folder not in ROW_OF:
        yield f"{path} is in no layer"
        return
    for quote, header in INCLUDE.findall(text):
        used, slash, _ = header.removeprefix("tailrace/").partition("/")
        ours = quote == '"' or header.startswith("tailrace/") or (slash and used in ROW_OF)
        if public and not OPEN_TO_USERS.fullmatch(header):
            yield f"{path} is public, and {header} is not"
        elif ours and (used not in ROW_OF or ".." in header):
            yield f"{path} must name {header} from its layer's folder"
        elif ours and used != folder and ROW_OF[used] >= ROW_OF[folder]:
            yield f"{path} includes {header}, which is not in a row above {folder}"


def test_the_library_keeps_to_its_layers():
    files = [file for top in ("include", "src") for file in (ROOT / top).rglob("*.*")]
    assert files
    assert [
        fault for file in files for fault in faults(str(file.relative_to(ROOT)), file.read_text())
    ] == []


@pytest.mark.parametrize(
    ("path", "header", "want"),
    [
        ("src/base/a.cc", '"tailrace/record/records.h"', "not in a row above"),
        ("src/base/a.cc", "<tailrace/record/records.h>", "not in a row above"),
        ("src/codec/json/a.h", '"ops/rows.h"', "not in a row above"),
        ("src/codec/a.cc", '"codec/../lake/catalog.h"', "from its layer's folder"),
        ("src/codec/a.cc", '"b.h"', "from its layer's folder"),
        ("src/misc/a.cc", "<string>", "in no layer"),
        ("include/tailrace/lake/a.h", '"base/text.h"', "is public"),
        ("include/tailrace/lake/a.h", "<parquet/properties.h>", "is public"),
        ("include/tailrace/kafka/a.h", "<librdkafka/rdkafka.h>", "is public"),
        ("include/tailrace/codec/a.h", "<simdjson.h>", "is public"),
        ("include/tailrace/base/a.h", "<fmt/format.h>", "is public"),
    ],
)
def test_a_breach_is_found(path, header, want):
    [fault] = faults(path, f"#include <vector>\n#include {header}\n")
    assert want in fault
