"""The status page in Chromium, and the metrics, rules and dashboard in promtool.

Screenshots are left in build/screenshots.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from connect_support import Worker
from playwright.sync_api import expect, sync_playwright
from state_support import WINDOWS, Stateful, event
from watch_support import MARKUP, Watched, watch

from testbed.kafka import Record
from testbed.program import BUILD, ROOT

pytestmark = pytest.mark.monitoring

DEPLOY = ROOT / "deploy" / "monitoring"
SCREENSHOTS = BUILD.parent / "screenshots"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 180_000
# The least contrast between any text and the card or page behind it, as WCAG measures it.
LEAST_CONTRAST = """() => {
  const light = (color) => {
    const [r, g, b] = color.match(/[\\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...[...document.querySelectorAll("body *")].map((node) => {
    const ratio = light(getComputedStyle(node).color) /
      light(getComputedStyle(node.closest(".node, code, article, body")).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def tool(*names):
    if path := next(filter(None, map(shutil.which, names)), None):
        return Path(path)
    pytest.fail(f"Put {names[0]} on the PATH.")


@pytest.fixture
def promtool(program):
    return program(tool("promtool"))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium", "chromium-browser"),
            args=OFFLINE,
            chromium_sandbox=os.geteuid() != 0,  # Chromium has none for root.
            timeout=PATIENCE_MS,
        )


@pytest.fixture
def page(browser):
    """It may ask only 127.0.0.1, throw nothing, and break no rule of its content policy."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda one: "127.0.0.1:" in one.url or faults.append(one.url))
        yield page
    assert faults == []


@pytest.fixture
def windows(kafka, lake, tailrace, tmp_path):
    """A running pipeline with state, two stages and a reject, whose windows are waiting."""
    top = 'commit_every = "200ms"'
    pipeline = Stateful(
        kafka, tmp_path, {"w": WINDOWS}, ("table",), lake, source='idle_after = "1h"', top=top
    )
    hostile = Record(f"{MARKUP}\x1b\u202e{'x' * 5000}".encode(), key=MARKUP, partition=0)
    pipeline.produce([event(0, 1, "a"), hostile, event(0, 50, "a"), event(1, 20, "b")])
    run = watch(tailrace, pipeline)
    run.pipeline = pipeline
    run.until(lambda scrape: scrape("records_in_total") == 4 and scrape("rows_out_total"))
    return run


def test_the_page_shows_a_running_pipeline_and_keeps_markup_as_text(page, windows):
    topic = windows.pipeline.topic
    page.goto(windows.url)

    sentence = f"Windows wait for {topic}/1, which has been silent for"
    expect(page.locator(".verdict", has_text=sentence)).to_have_count(1)
    expect(page.locator(".rejects .value")).to_contain_text(MARKUP + r"\x1b\xe2\x80\xae")
    expect(page.locator(".rejects")).to_contain_text(f"{topic}/0 offset 1")
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate("window.hit") is None
    expect(page.locator(".partitions").first).to_contain_text(f"{topic}/1")
    expect(page.locator(".commits")).to_have_count(2)
    expect(page.locator(".tile polyline")).to_have_count(8)
    edges, nodes = page.evaluate(
        "['.graph path', '.node'].map((kind) => document.querySelectorAll(kind).length)"
    )
    assert edges == nodes - 2 > 2

    backgrounds = set()
    for name, scheme, width in (
        ("light", "light", 1200),
        ("dark", "dark", 1200),
        ("narrow", "light", 360),
    ):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        expect(page.locator(".graph.down")).to_have_count(2 if name == "narrow" else 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.screenshot(path=SCREENSHOTS / f"{name}.png", full_page=True)
    assert len(backgrounds) == 2

    windows.pipeline.produce([event(0, 51, "a")])
    expect(page.locator("main")).to_contain_text("Of 5 records committed, 4 were written")
    windows.process.kill()
    expect(page.locator("#trouble")).to_contain_text("Tailrace does not answer")


def test_a_workers_page_and_labels_keep_names_as_text(
    page, promtool, kafka, tailrace, sink, tmp_path
):
    worker = Worker(kafka, tailrace, tmp_path)
    run = Watched(worker.process)
    page.goto(f"{run.url}/status")
    expect(page.locator("main")).to_have_text("The worker has no connector.")

    hostile = sink()
    hostile.name = '<img src=x onerror="window.hit=1">\\"} 1'
    worker.create(hostile)
    expect(page.locator("h2")).to_contain_text(hostile.name)
    expect(page.locator("main img")).to_have_count(0)
    scrape = run.until(lambda scrape: scrape("connector_state"))
    assert f"pipeline={json.dumps(hostile.name)}" in scrape.text
    promtool.run("check", "metrics", stdin=scrape.text)


def test_promtool_accepts_the_metrics_and_all_that_uses_them(promtool, windows, tmp_path):
    scrape = windows.scrape()
    promtool.run("check", "metrics", stdin=scrape.text)
    series = [(name, *labels.items()) for name, labels, _ in scrape.series]
    assert len(series) == len(set(series))

    promtool.run("check", "rules", DEPLOY / "alerts.yml")
    promtool.run("test", "rules", Path(__file__).with_name("alerts_test.yml"))
    dashboard = (DEPLOY / "dashboard.json").read_text()
    rules = [
        {"record": f"panel:{panel['id']}:{target['refId']}", "expr": target["expr"]}
        for panel in json.loads(dashboard.replace("$__rate_interval", "1m"))["panels"]
        for target in panel["targets"]
    ]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool.run("check", "rules", "panels.yml")

    alerts = (DEPLOY / "alerts.yml").read_text()
    manual = (ROOT / "docs" / "operations.md").read_text()
    served = {name for name, _, _ in scrape.series} | {"tailrace_connector_state"}
    assert set(re.findall(r"\b(?:tailrace|process)_\w+", alerts + dashboard)) <= served
    families = re.findall(r"^# TYPE tailrace_(\w+)", scrape.text, re.MULTILINE)
    for name in families + re.findall(r"alert: (\w+)", alerts):
        assert f"`{name}`" in manual
