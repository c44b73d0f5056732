// The playground. A model's Markdown is made safe by the gateway; all else that it says is inserted as text.

import { call } from "./api.js";
import { asCode } from "./as_code.js";
import { chunksOf, untilHot } from "./asking.js";
import { add, say } from "./elements.js";
import { clearErrors, showError, valuesOf } from "./forms.js";

const [messages, composer, options, send, stop, clear] = ["messages", "composer", "options", "send", "stop", "clear"].map(
  (id) => document.getElementById(id),
);
const RENDER_EVERY = 400;
// A turn has a `role` and `content`. The model's has `thought`, `calls` and `note` too, and a tool's the call's `id`.
let turns = [], running = null, invitation;
let lastRender = Promise.resolve(); // the gateway takes one at a time

const counts = (turn) => turn.role !== "assistant" || turn.content || turn.calls.length;

function asMessage({ role, content, calls, id }) {
  const tool_calls = calls?.map(({ id, ...rest }) => ({ id, type: "function", function: rest }));
  return { role, content, ...(id && { tool_call_id: id }), ...(calls?.length && { tool_calls }) };
}

/** The model's call whose result the person is to type next. */
function openCall() {
  const place = turns.findLastIndex((turn) => turn.role === "assistant" && counts(turn));
  return turns[place]?.calls[turns.slice(place).filter((turn) => turn.role === "tool").length];
}

function request(more = []) {
  const { model, system, tools } = options.elements, prompt = system.value.trim() ? [{ role: "system", content: system.value.trim() }] : [];
  const body = { model: model.value, messages: [...prompt, ...[...turns, ...more].filter(counts).map(asMessage)], ...valuesOf(options) };
  for (const { name } of options.querySelectorAll("[data-as=number]")) {
    if (typeof body[name] === "string") throw Object.assign(new Error("It must be a number, such as 0.7 or 100."), { param: name });
  }
  try {
    return tools.value.trim() ? { ...body, tools: JSON.parse(tools.value) } : body;
  } catch (error) {
    throw Object.assign(new Error(`This is not JSON: ${error.message}.`), { param: "tools" });
  }
}

/** Returns what brings it up to date. */
function show(turn) {
  invitation.remove();
  if (turn.role !== "assistant") {
    const bubble = add(messages, "div", `message ${turn.role}`, turn.content);
    return { bubble };
  }
  const bubble = add(messages, "div", "message assistant"), reasoning = add(bubble, "details", "thought");
  add(reasoning, "summary", "", "Reasoning");
  const [thought, text, calls, note] = [add(reasoning, "div"), add(bubble, "div", "text"), add(bubble, "div", "calls"), add(bubble, "small")];
  let rendered = "", rendering = false;

  async function render() {
    for (rendering = true; rendered !== turn.content; await new Promise((resolve) => setTimeout(resolve, RENDER_EVERY))) {
      const asked = (rendered = turn.content);
      const reply = await (lastRender = lastRender.then(() => call("POST", "/console/markdown", { text: asked })).then((response) => response.json()).catch(() => null));
      text.classList.toggle("markdown", Boolean(reply));
      following(() => (reply ? (text.innerHTML = reply.html) : (text.textContent = turn.content)));
    }
    rendering = false;
  }

  function update() {
    [reasoning.hidden, thought.textContent] = [!turn.thought, turn.thought];
    if (!text.classList.contains("markdown")) text.textContent = turn.content;
    calls.replaceChildren();
    for (const each of [...turn.ran, ...turn.calls]) add(calls, "pre", "log", `${each.name}(${each.arguments})`);
    say(note, turn.note).className = turn.failed ? "error" : "";
    if (!rendering) render();
  }

  update();
  return { bubble, note, update };
}

function following(change) {
  const isAtTheEnd = messages.scrollHeight - messages.scrollTop < messages.clientHeight + 60;
  change();
  if (isAtTheEnd) messages.scrollTop = messages.scrollHeight;
}

async function answer(body, turn, { note, update }, signal) {
  await untilHot(body.model, note, signal);
  note.textContent = "Waiting for the first token…";
  const began = performance.now();
  const response = await call("POST", "/console/api/v1/chat/completions", { ...body, stream: true, stream_options: { include_usage: true } }, signal);
  let ending = "";
  for await (const { choices, usage, tool_turns } of chunksOf(response)) {
    const { delta = {}, finish_reason } = choices?.[0] ?? {};
    turn.thought += delta.reasoning ?? delta.reasoning_content ?? "";
    turn.content += delta.content ?? "";
    turn.ran.push(...(tool_turns ?? []).flatMap((each) => each.tool_calls ?? []).map((each) => each.function));
    for (const part of delta.tool_calls ?? []) {
      const own = (turn.calls[part.index] ??= { id: part.id, name: "", arguments: "" });
      [own.name, own.arguments] = [own.name + (part.function?.name ?? ""), own.arguments + (part.function?.arguments ?? "")];
    }
    ending = finish_reason === "length" ? "The answer was cut at its limit of tokens. " : ending;
    const seconds = ((performance.now() - began) / 1000).toFixed(1), where = response.headers.get("x-hotpool-cluster");
    turn.note = ending + (usage ? `${usage.completion_tokens} tokens in ${seconds} s${where ? `, on ${where}` : ""}` : "");
    turn.failed = Boolean(ending);
    following(update);
  }
  if (ending) turn.calls = []; // half a call has no result
}

async function ask(event) {
  event.preventDefault();
  const box = composer.elements.message, conversation = turns, called = openCall();
  if (running || !box.value.trim()) return;
  clearErrors(options);
  const question = called ? { role: "tool", id: called.id, content: box.value } : { role: "user", content: box.value };
  let body;
  try {
    body = request([question]);
  } catch (error) {
    options.querySelector("details").open = true;
    return showError(options, error);
  }
  turns.push(question);
  show(question);
  box.value = "";
  if (openCall()) return remember();
  const turn = { role: "assistant", content: "", thought: "", calls: [], ran: [], note: "" }, view = show(turn);
  turns.push(turn);
  [send.hidden, stop.hidden, running] = [true, false, new AbortController()];
  messages.scrollTop = messages.scrollHeight;
  try {
    await answer(body, turn, view, running.signal);
  } catch (error) {
    const lost = error instanceof TypeError ? "The connection was lost." : error.message;
    Object.assign(turn, { calls: [] }, running.signal.aborted ? { note: "Stopped." } : { note: lost, failed: true });
    showError(options, error);
  }
  view.update();
  if (!counts(turn) && conversation === turns) {
    turns.splice(-2);
    box.value ||= question.content; // to send again
  }
  [send.hidden, stop.hidden, running] = [false, true, null];
  remember();
  if (document.activeElement === document.body) box.focus();
}

function remember() {
  const box = composer.elements.message, called = openCall();
  box.placeholder = called ? `The result of ${called.name}` : "Message";
  const isBegun = running && counts(turns.at(-1) ?? { role: "user" }), last = turns.at(-1);
  // An answer that is still being written ends with the page.
  const kept = !running ? turns : isBegun ? [...turns.slice(0, -1), { ...last, calls: [], note: "Stopped." }] : turns.slice(0, -2);
  const fields = [...options.elements].filter((field) => field.name).map((field) => [field.name, field.value]);
  try {
    const draft = box.value || (running && !isBegun ? turns.at(-2).content : "");
    sessionStorage.setItem("playground", JSON.stringify({ person: options.dataset.person, turns: kept, fields, draft }));
    const next = box.value.trim() && !called ? [{ role: "user", content: box.value }] : [], body = request(next);
    if (!next.length && body.messages.at(-1)?.role === "assistant") body.messages.pop();
    const code = asCode(options.dataset.url, body, document.getElementById("project")?.value);
    for (const [language, text] of Object.entries(code)) document.getElementById(`code-${language}`).textContent = text;
  } catch {
    // The storage is full, or the tools are half typed.
  }
}

function restore() {
  const kept = JSON.parse(sessionStorage.getItem("playground"));
  if (kept?.person !== options.dataset.person) return;
  for (const [name, value] of kept.fields) {
    const field = options.elements[name], isAsked = name === "model" && new URLSearchParams(location.search).has("model");
    if (!isAsked && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }
  composer.elements.message.value = kept.draft;
  (turns = kept.turns).forEach(show);
  messages.scrollTop = messages.scrollHeight;
}

if (composer) {
  invitation = messages.firstElementChild;
  restore();
  remember();
  addEventListener("pagehide", () => sessionStorage.getItem("playground") && remember()); // signing out has cleared it
  document.addEventListener("input", remember);
  composer.addEventListener("submit", ask);
  composer.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.name === "message" && !event.shiftKey && !event.isComposing) ask(event);
  });
  options.addEventListener("submit", (event) => event.preventDefault());
  stop.addEventListener("click", (event) => event.detail < 2 && running?.abort()); // it appears under a double click on Send
  clear.addEventListener("click", () => {
    running?.abort();
    turns = [];
    messages.replaceChildren(invitation);
    remember();
  });
}
