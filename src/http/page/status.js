"use strict";

// Users' text only ever becomes text nodes: nothing here parses markup.

const REFRESH_MS = 2000;
const OVERALL = { good: "Healthy", quiet: "Not reading", warn: "Needs a look", bad: "Held up" };
const KINDS = {
  source: "reads",
  operator: "operator",
  state: "keeps state",
  table: "table",
  topic: "topic",
  exchange: "internal topic",
};

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);

const whole = (count) => Math.round(count).toLocaleString("en-US");
const rate = (count) => `${count > 0 && count < 10 ? count.toFixed(1) : whole(count)}/s`;
const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

function span(ms) {
  if (ms < 120e3) return `${(ms / 1e3).toFixed(ms > 0 && ms < 10e3 ? 1 : 0)} s`;
  if (ms < 7200e3) return `${whole(ms / 60e3)} min`;
  return ms < 172800e3 ? `${whole(ms / 3600e3)} h` : `${whole(ms / 86400e3)} days`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Makes `parent`'s children look like `fresh`, keeping those that do, and so any selected text. */
function patch(parent, fresh) {
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

const verdict = ({ tone, sentence }) => html("p", { class: `verdict ${tone}` }, sentence);

function tile(stage, name, title, format) {
  const times = stage.charts.at_ms;
  const values = stage.charts[name];
  const peak = Math.max(0, ...values);
  const x = (index) => (100 * (times[index] - times[0])) / (times.at(-1) - times[0] || 1);
  const line = values.map((value, index) => `${x(index)},${29 - (27 * value) / (peak || 1)}`);
  const label = `${title}: at most ${format(peak)} in the last ${span(times.at(-1) - times[0] || 0)}`;
  return html(
    "div",
    { class: "tile", title: label },
    html("p", {}, title, html("b", {}, format(stage[name]))),
    svg(
      "svg",
      { viewBox: "0 0 100 30", preserveAspectRatio: "none", role: "img", "aria-label": label },
      line.length > 1 && [
        svg("polygon", { points: `0,30 ${line.join(" ")} 100,30` }),
        svg("polyline", { points: line.join(" ") }),
      ],
    ),
  );
}

function totals(stage) {
  const times = stage.charts.at_ms;
  const charts = times.length > 1 ? `The charts cover ${span(times.at(-1) - times[0])}. ` : "";
  const counts =
    `Of ${whole(stage.records_in)} records committed, ${whole(stage.records_written)} were written, ` +
    `${whole(stage.records_filtered)} filtered and ${whole(stage.records_rejected)} rejected.`;
  return note(charts + (stage.records_in ? counts : ""));
}

function graph(nodes) {
  const depths = [];
  const levels = [];
  nodes.forEach((node, index) => {
    depths.push(Math.max(-1, ...node.parents.map((parent) => depths[parent])) + 1);
    const target = node.kind === "exchange" ? "" : node.target;
    (levels[depths[index]] ??= []).push(
      html(
        "div",
        {
          class: "node",
          "data-index": index,
          "data-parents": node.parents.join(" "),
          "data-flowing": node.rate > 0,
        },
        html("small", {}, `${KINDS[node.kind]} ${target}`),
        html("b", {}, node.name),
        html("span", {}, rate(node.rate)),
      ),
    );
  });
  const fits = levels.length * 145 < document.querySelector("main").clientWidth;
  return html(
    "div",
    { class: fits ? "graph" : "graph down" },
    svg("svg", { "aria-hidden": true }),
    levels.map((level) => html("div", { class: "level" }, level)),
  );
}

/** Edges follow the boxes, so they are drawn once those have been laid out. */
function drawEdges(box) {
  const origin = box.getBoundingClientRect();
  const down = box.classList.contains("down");
  const port = (node, side) => {
    const { left, top, width, height } = node.getBoundingClientRect();
    const [across, along] = down ? [0.5, side] : [side, 0.5];
    return [left - origin.left + across * width, top - origin.top + along * height];
  };
  const edges = [...box.querySelectorAll(".node")].flatMap((node) =>
    (node.dataset.parents.match(/\d+/g) ?? []).map((index) => {
      const parent = box.querySelector(`[data-index="${index}"]`);
      const [[x0, y0], [x1, y1]] = [port(parent, 1), port(node, 0)];
      const [x, y] = [(x0 + x1) / 2, (y0 + y1) / 2];
      const bends = down ? `${x0},${y} ${x1},${y}` : `${x},${y0} ${x},${y1}`;
      const flowing = parent.dataset.flowing === "true";
      return svg("path", { d: `M${x0},${y0} C${bends} ${x1},${y1}`, class: flowing ? "flowing" : "" });
    }),
  );
  box.querySelector("svg").replaceChildren(...edges);
}

function table(name, headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html(
    "table",
    { class: name },
    html("thead", {}, row("th", headings)),
    html("tbody", {}, rows.map((cells) => row("td", cells))),
  );
}

function partitions(stage, now) {
  if (!stage.partitions.length) return [note("It holds none.")];
  const most = Math.max(1, ...stage.partitions.map((one) => one.lag));
  const timed = stage.partitions.some((one) => "watermark_ms" in one);
  const watermark = ({ watermark_ms: at }) => {
    if (at === undefined) return "none";
    return at <= now ? `${span(now - at)} ago` : `in ${span(at - now)}`;
  };
  const rows = stage.partitions.map((one) => {
    const bar = html("span", { class: "bar" });
    bar.style.width = `${(100 * one.lag) / most}%`;
    const cells = [[`${one.topic}/${one.partition}`, bar], whole(one.lag), span(one.lag_ms)];
    return timed ? [...cells, watermark(one)] : cells;
  });
  return [
    table("partitions", ["Partition", "Records", "Age", ...(timed ? ["Watermark"] : [])], rows),
    stage.partition_count > rows.length && note(`These lag most, of ${stage.partition_count}.`),
  ];
}

function commits(stage) {
  if (!stage.commits.length) return note("None yet.");
  const rows = stage.commits
    .slice(0, Math.max(5, stage.partitions.length))
    .map((one) => [clock(one.at_ms), ...[one.records, one.rows, one.rejected].map(whole), `${whole(one.took_ms)} ms`]);
  return table("commits", ["At", "Records", "Rows", "Rejected", "Took"], rows);
}

function reject(one) {
  const place = one.offset < 0 ? "A result" : `${one.topic}/${one.partition} offset ${one.offset}`;
  const rest = one.bytes_left_out ? ` \u2026 and ${size(one.bytes_left_out)} more` : "";
  return html(
    "li",
    {},
    html("time", {}, clock(one.at_ms)),
    html("span", { class: "pill warn" }, one.reason),
    `${place}, at ${one.node}`,
    one.detail && html("p", {}, one.detail),
    one.key && html("code", {}, `key: ${one.key}`),
    one.value && html("code", { class: "value" }, one.value + rest),
  );
}

function rejects(stage, status) {
  if (!stage.rejects.length) return [];
  const reasons = Object.entries(stage.reasons).map(([reason, count]) => `${whole(count)} ${reason}`);
  return [
    html("h3", {}, `Recent rejects (in all: ${reasons.join(", ")})`),
    html("ul", { class: "rejects" }, stage.rejects.slice(0, 5).map(reject)),
    !status.shows_records && note("Records are shown only on a loopback address, or with --http-credentials."),
  ];
}

function stageCard(pipeline, stage, status) {
  return html(
    "article",
    {},
    html("h2", {}, pipeline.name, html("span", {}, ` stage ${stage.name}`)),
    verdict(stage.verdict),
    html(
      "div",
      { class: "tiles" },
      tile(stage, "taken", "Records in", rate),
      tile(stage, "given", "Rows out", rate),
      tile(stage, "lag", "Lag in records", whole),
      tile(stage, "memory", "State and buffers", size),
    ),
    totals(stage),
    html("h3", {}, "Rows through the graph"),
    graph(stage.nodes),
    html(
      "div",
      { class: "pair" },
      html("section", {}, html("h3", {}, "Lag by partition"), partitions(stage, status.now_ms)),
      html("section", {}, html("h3", {}, "Recent commits"), commits(stage)),
    ),
    rejects(stage, status),
  );
}

function showOverall(tone, words) {
  const pill = document.getElementById("overall");
  pill.className = `pill ${tone}`;
  if (pill.textContent !== words) pill.textContent = words;
  document.title = `${words} \u2013 Tailrace`;
}

function render(status) {
  const cards = status.pipelines.flatMap((pipeline) =>
    pipeline.verdict
      ? html("article", {}, html("h2", {}, pipeline.name), verdict(pipeline.verdict))
      : pipeline.stages.map((stage) => stageCard(pipeline, stage, status)),
  );
  patch(document.querySelector("main"), status.verdict ? [verdict(status.verdict)] : cards);
  document.querySelectorAll(".graph").forEach(drawEdges);
  const tone = ["bad", "warn", "good", "quiet"].find((each) => document.querySelector(`main .verdict.${each}`));
  showOverall(tone, OVERALL[tone]);
  document.getElementById("about").textContent =
    `${status.is_worker ? "Connect worker " : "Version "}${status.version}, ` +
    `up for ${span(status.now_ms - status.began_at_ms)}`;
}

let last;

async function refresh() {
  const trouble = document.getElementById("trouble");
  try {
    // fetch refuses an address that has credentials in it.
    const address = new URL("status.json", location.origin + location.pathname);
    const reply = await fetch(address, { signal: AbortSignal.timeout(10e3) });
    if (!reply.ok) throw new Error(await reply.text());
    last = await reply.json();
    trouble.hidden = true;
  } catch (error) {
    const since = last ? ` What follows is from ${clock(last.now_ms)}.` : "";
    trouble.textContent = `Tailrace does not answer (${error.message.trim()}).${since}`;
    trouble.hidden = false;
    showOverall("bad", "No answer");
  }
  setTimeout(refresh, REFRESH_MS);
  document.querySelector("main").classList.toggle("stale", !trouble.hidden);
  if (trouble.hidden) render(last);
}

addEventListener("resize", () => last && document.getElementById("trouble").hidden && render(last));
refresh();
