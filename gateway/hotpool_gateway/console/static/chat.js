// The playground. All that a model says is inserted as text.

import { call } from "./api.js";
import { clearErrors, showError, valuesOf } from "./forms.js";

const [messages, composer, options, send, stop, clear] = ["messages", "composer", "options", "send", "stop", "clear"].map(
  (id) => document.getElementById(id),
);
const LEAST_WAIT = 5;
let history = [], running = null;

function add(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

/** Asking for a cold model again and again also tells the scheduler that someone still waits. */
async function untilHot(model, note, signal) {
  const began = Date.now() / 1000;
  let bar;
  try {
    for (;;) {
      const card = await (await call("POST", `/console/api/v1/models/${encodeURIComponent(model)}/warm`, undefined, signal)).json();
      if (card.status === "hot") return;
      const now = Date.now() / 1000, left = Math.max(LEAST_WAIT, card.expected_ready_at - now);
      const words = left < 120 ? `${Math.round(left)} s` : `${Math.round(left / 60)} min`;
      note.textContent = `Starting ${model}: ${card.progress || "asking for a job"}.${card.expected_ready_at ? ` About ${words} to go.` : ""}`;
      bar ??= Object.assign(add(note.parentElement, "progress", ""), { ariaLabel: "Cold start" });
      if (card.expected_ready_at) bar.value = (now - began) / (now - began + left);
      await new Promise((resolve) => setTimeout(resolve, 1500));
    }
  } finally {
    bar?.remove();
  }
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim())) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The answer was cut off.");
}

async function answer(question, { thought, text, note }, signal) {
  const model = options.elements.model.value, system = options.elements.system.value.trim();
  await untilHot(model, note, signal);
  note.textContent = "Waiting for the first token…";
  const asked = [...(system ? [{ role: "system", content: system }] : []), ...history, question];
  const body = { model, messages: asked, stream: true, stream_options: { include_usage: true }, ...valuesOf(options) };
  const began = performance.now();
  const response = await call("POST", "/console/api/v1/chat/completions", body, signal);
  for await (const { choices, usage } of chunksOf(response)) {
    const delta = choices?.[0]?.delta ?? {}, following = messages.scrollHeight - messages.scrollTop < messages.clientHeight + 60;
    thought.append(delta.reasoning ?? delta.reasoning_content ?? "");
    text.append(delta.content ?? "");
    const seconds = ((performance.now() - began) / 1000).toFixed(1);
    note.textContent = usage ? `${usage.completion_tokens} tokens in ${seconds} s, on ${response.headers.get("x-hotpool-cluster")}` : "";
    if (following) messages.scrollTop = messages.scrollHeight;
  }
}

async function ask(event) {
  event.preventDefault();
  const box = composer.elements.message, question = { role: "user", content: box.value }, conversation = history;
  if (running || !box.value.trim()) return;
  clearErrors(options);
  messages.querySelector(".empty")?.remove();
  add(messages, "div", "message user", box.value);
  const bubble = add(messages, "div", "message assistant");
  const parts = { thought: add(bubble, "div", "thought"), text: add(bubble, "div", "text"), note: add(bubble, "small", "") };
  [box.value, send.hidden, stop.hidden, running] = ["", true, false, new AbortController()];
  messages.scrollTop = messages.scrollHeight;
  try {
    await answer(question, parts, running.signal);
  } catch (error) {
    const lost = error instanceof TypeError ? "The connection was lost." : error.message;
    Object.assign(parts.note, running.signal.aborted ? { textContent: "Stopped." } : { textContent: lost, className: "error" });
    showError(options, error);
  }
  if (parts.text.textContent) conversation.push(question, { role: "assistant", content: parts.text.textContent });
  else if (conversation === history) box.value ||= question.content; // to send again
  [send.hidden, stop.hidden, running] = [false, true, null];
  if (document.activeElement === document.body) box.focus();
}

if (composer) {
  const invitation = messages.firstElementChild;
  composer.addEventListener("submit", ask);
  composer.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.name === "message" && !event.shiftKey && !event.isComposing) ask(event);
  });
  options.addEventListener("submit", (event) => event.preventDefault());
  stop.addEventListener("click", () => running?.abort());
  clear.addEventListener("click", () => {
    running?.abort();
    history = [];
    messages.replaceChildren(invitation);
  });
}
