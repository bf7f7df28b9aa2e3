"""Removes each safeguard from the source in turn, and shows that the simulator then fails."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HISTORIES = 3000
WRITE_CHECKPOINT = "if (const auto blobs = std::move(checkpoint.blobs); !blobs.empty()) {"
PUBLISH = "ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return commit->Publish(); }));"

# For each: a file, and the replacements that take the safeguard out of it.
SAFEGUARDS = {
    "A table's commit checks the owner epoch and the offset": (
        "src/lake/stage_store.cc",
        {"AND owner_epoch = ? AND next_offset = ? AND state = ?": "AND coalesce(?, ?, ?) >= 0"},
    ),
    "Files are synced before the commit that names them": (
        "src/base/storage.cc",
        {"ARROW_RETURN_NOT_OK(places_->disk().Sync(path));": ""},
    ),
    "A checkpoint is written before the commit that names it": (
        "src/runtime/publisher.cc",
        {PUBLISH: "", WRITE_CHECKPOINT: PUBLISH + WRITE_CHECKPOINT},
    ),
    "Files are kept when a commit's outcome is unknown": (
        "src/runtime/lake_committer.cc",
        {"published_ || FailureOf(status) == Failure::kStale": "published_"},
    ),
    "A new owner waits for the former one's transaction": (
        "src/runtime/kafka_committer.cc",
        {"ARROW_RETURN_NOT_OK(cluster_.ReadGroup(": "ARROW_UNUSED(cluster_.ReadGroup("},
    ),
    "Positions are read past any open transaction": (
        "src/runtime/position_log.cc",
        {"while (next_offset_ < ends": "while (!held_back && next_offset_ < ends"},
    ),
}


def first_failure() -> str | None:
    command = ["make", "simulate", f"HISTORIES={HISTORIES}"]
    stop_at_first = os.environ | {"GTEST_THROW_ON_FAILURE": "1"}
    run = subprocess.run(command, cwd=ROOT, env=stop_at_first, capture_output=True, text=True)
    failure = re.search(r"^seed \d+, .*", run.stdout, re.MULTILINE)
    if run.returncode != 0 and not failure:
        sys.exit(run.stdout + run.stderr)
    return failure[0] if failure else None


def main() -> None:
    unnoticed = 0
    for name, (path, replacements) in SAFEGUARDS.items():
        source = ROOT / path
        text = original = source.read_text()
        for old, new in replacements.items():
            text = text.replace(old, new)
        try:
            source.write_text(text)
            failure = first_failure()
        finally:
            source.write_text(original)
        print(f"{name}\n  {failure or 'NOT NOTICED'}", flush=True)
        unnoticed += failure is None
    sys.exit(1 if unnoticed else 0)


if __name__ == "__main__":
    main()
