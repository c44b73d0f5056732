// Replays the real load with other settings, and shows what would have come of it.

import { call, linesOf } from "./api.js";
import { add, addTable, say } from "./elements.js";
import { attempt, valuesOf } from "./forms.js";

const section = document.getElementById("replay"), outcomes = document.getElementById("replay-outcomes");
const FIGURES = { gpu_hours: "GPU-hours", requests: "Requests", waited_over_30s: "Waited over 30 s", gave_up: "Gave up", mean_wait: "Mean wait, s", starts: "Replicas started" };
const number = (value, options = {}) => value.toLocaleString("en", { maximumFractionDigits: 2, ...options });
const day = (moment) => new Date(moment * 1000).toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

async function replay(route, body) {
  const response = await call("POST", `/console/api/admin/v1/${route}`, { ...body, stream: true });
  section.hidden = false;
  outcomes.replaceChildren();
  add(outcomes, "p", "muted", "Replaying the last two weeks…");
  const bar = Object.assign(add(outcomes, "progress"), { ariaLabel: "Replay" });
  section.scrollIntoView({ block: "nearest" });
  let problem = "The connection was lost.";
  try {
    for await (const line of linesOf(response)) {
      const { progress, result, error } = JSON.parse(line);
      if (progress) bar.value = progress;
      if (result) {
        outcomes.replaceChildren();
        for (const note of result.notes) say(add(outcomes, "p", "muted"), note);
        return result;
      }
      problem = error ?? problem;
    }
  } catch {
    // The same as an early end.
  }
  outcomes.replaceChildren();
  say(add(outcomes, "p", "error"), problem);
}

function compare(parent, { now, changed }) {
  const rows = (before, after, whose) => Object.entries(FIGURES).filter(([key]) => key in before).map(([key, label]) =>
    [label + whose, number(before[key]), number(after[key]), number(after[key] - before[key], { signDisplay: "exceptZero" })]);
  const own = Object.keys(now.models).flatMap((name) => rows(now.models[name], changed.models[name], ` (${name})`));
  addTable(parent, "Simulated figures", ["Figure", "#As it is", "#With the change", "#Difference"], [...rows(now, changed, ""), ...own]);
}

function drawn(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return Object.assign(element, { textContent: text });
}

function chart(parent, panels, { since, until }) {
  const frame = add(parent, "div", "chart");
  for (const [title, lines] of Object.entries(panels)) {
    const legend = add(frame, "div", "legend"), top = Math.ceil(Math.max(1, ...Object.values(lines).flat().map(([, y]) => y)));
    add(legend, "h3", "", title);
    const panel = drawn(frame, "svg", { class: "panel", role: "img", "aria-label": `${title}, on a scale up to ${top}` });
    for (const [y, value] of [["0%", top], ["100%", 0]]) {
      drawn(panel, "line", { class: "rule", x2: "100%", y1: y, y2: y });
      drawn(panel, "text", { x: -8, y, dy: value ? 9 : 0, "text-anchor": "end" }, number(value, { notation: "compact" }));
    }
    const area = drawn(panel, "svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
    for (const [name, label, tone] of [["now", "as it is", "line-3"], ["changed", "with the change", "line-1"]]) {
      add(legend, "span", tone, label);
      const points = lines[name].map(([x, y]) => `${((100 * (x - since)) / (until - since)).toFixed(2)} ${(100 - (100 * y) / top).toFixed(1)}`);
      if (points.length) drawn(area, "path", { class: tone, d: `M${points.join("L")}` });
    }
  }
  const axis = drawn(frame, "svg", { class: "axis", "aria-hidden": "true" });
  drawn(axis, "text", { y: 14 }, day(since));
  drawn(axis, "text", { x: "100%", y: 14, "text-anchor": "end" }, day(until));
}

function inWords({ models, clusters }) {
  const value = (key, given) => (given === null ? "none" : key === "idle" ? `${number(given / 60)} min` : given);
  return Object.entries({ ...models, ...clusters }).map(([name, values]) =>
    `${name}: ${Object.entries(values).map(([key, given]) => `${key.replaceAll("_", " ")} ${value(key, given)}`).join(", ")}`).join("; ");
}

async function whatIf(form, { whatIf: kind, name }) {
  const result = await replay("what-if", { [kind]: { [name]: valuesOf(form) } });
  for (const outcome of result?.data ?? []) {
    add(outcomes, "h3", "", `${inWords(outcome.change)} (not saved)`);
    compare(outcomes, outcome);
    chart(outcomes, outcome.chart, result);
  }
}

async function propose() {
  const result = await replay("proposals", {});
  if (result && !result.data.length) add(outcomes, "p", "", `None of the ${result.tried} changes that were worth trying saves 2% of the GPU-hours.`);
  for (const outcome of result?.data ?? []) {
    const { now, changed, change } = outcome, item = add(outcomes, "article", "outcomes"), header = add(item, "header", "split");
    const [kind, [[name, values]]] = Object.entries(change).map(([key, each]) => [key, Object.entries(each)]).find(([, each]) => each.length);
    const saved = now.gpu_hours - changed.gpu_hours, more = changed.waited_over_30s - now.waited_over_30s;
    add(header, "h3", "", inWords(change));
    const form = Object.assign(add(header, "form"), { method: "dialog" });
    Object.assign(form.dataset, { send: `PATCH /console/api/admin/v1/${kind}/${encodeURIComponent(name)}`, body: JSON.stringify(values), dryRun: "", done: "Saved. The other proposals were tried without this one." });
    add(form, "button", "primary", "Apply");
    add(item, "p", "", `It saves ${number(saved, { maximumFractionDigits: 0 })} GPU-hours (${Math.round((100 * saved) / now.gpu_hours)}%), and ${number(Math.abs(more))} ${more < 0 ? "fewer" : "more"} of ${number(now.requests)} requests wait over 30 s.`);
    const details = add(item, "details");
    add(details, "summary", "", "The figures, and a chart");
    compare(details, outcome);
    chart(details, outcome.chart, result);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.whatIf) attempt(target.form, () => whatIf(target.form, target.dataset));
});
document.getElementById("propose")?.addEventListener("submit", ({ target }) => attempt(target, propose));
