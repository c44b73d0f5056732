// Sends a form to the API as JSON, and shows a refusal beside the field that it is about.
//
//   data-send           the method and the URL
//   data-body           JSON that the fields are added to; with data-append, as a new item of that list in it
//   data-only-changes   leaves out the fields that were not edited, and sends an emptied one as null
//   data-confirm        what to ask first
//   data-dry-run        asks the API what would happen, and asks with that; if `lazily`, only when something would
//   data-done           what to say afterwards, unless the reply is a model that has more to say; data-then is a page to go to instead
//   method="dialog"     makes the browser itself send nothing, not even before this script has loaded
//   data-as             on a field: how its text is read

import { call } from "./api.js";
import { add, say } from "./elements.js";
import { refresh } from "./live.js";

// What cannot be read is sent as it was typed, for the API to explain.
const number = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);
const READERS = {
  text: (text) => text,
  number,
  days: (text) => (typeof number(text) === "number" ? number(text) * 86400 : text),
  list: (text) => text.split(/[\s,]+/).filter(Boolean),
  moment: (text) => new Date(text).toJSON() ?? text,
};

export function valuesOf(form) {
  const values = {}, onlyChanges = "onlyChanges" in form.dataset;
  for (const field of form.querySelectorAll("[data-as]")) {
    const text = field.value.trim();
    if (field.dataset.as === "flag") values[field.name] = field.checked;
    else if (onlyChanges ? text !== field.defaultValue : text) values[field.name] = text ? READERS[field.dataset.as](text) : null;
  }
  return values;
}

export async function submit(form, more = {}) {
  const { send, append, done, then } = form.dataset;
  const [method, url] = send.split(" "), values = { ...valuesOf(form), ...more };
  const request = (query = "") => {
    const body = JSON.parse(form.dataset.body ?? "{}");
    if (append) body[append].push(values);
    else Object.assign(body, values);
    return call(method, url + query, method === "DELETE" ? undefined : body);
  };
  await attempt(form, async () => {
    const { confirm, dryRun } = form.dataset, lines = confirm ? [confirm] : [];
    if (dryRun !== undefined) {
      const { summary, steps, obstacles } = await (await request("?dry_run=true")).json();
      if (dryRun !== "lazily" || steps.length || obstacles.length) lines.push(...summary);
    }
    if (lines.length && !(await confirmed(form.querySelector("button").textContent, lines))) return;
    if (form.dataset.body && method !== "POST") await refresh(); // it replaces a list, which others may have changed
    if (!form.isConnected) throw new Error("That has changed in the meantime, so nothing was done.");
    const response = await request();
    if (url === "/console/sign-out") sessionStorage.clear();
    if (then) return location.replace(then);
    const reply = await response.json();
    if (reply.key) showKey(reply.key);
    await refresh();
    form.reset();
    if (done) toast(url.endsWith("/warm") ? afterWarming(reply, done) : done);
  });
}

/** Runs a form's work, once at a time. */
export async function attempt(form, work) {
  if (form.ariaBusy) return;
  clearErrors(form);
  form.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (!showError(form, error)) toast(error.message, "bad");
  } finally {
    form.ariaBusy = null;
  }
}

export function clearErrors(form) {
  for (const note of form.querySelectorAll(".error")) note.textContent = "";
  for (const field of form.elements) field.ariaInvalid = null;
}

/** Whether the error is about one of the form's fields. */
export function showError(form, error) {
  const names = error.param?.split(".") ?? (form.id === "sign-in" ? ["key"] : []);
  if (error.param === "reservations" && form.dataset.append) names.push("replicas"); // more of them than `max`
  const field = names.map((name) => form.elements.namedItem(name)).findLast(Boolean);
  const note = field?.closest("label").querySelector(".error");
  if (!note) return false;
  const inDays = (seconds) => (field.dataset.as === "days" ? seconds / 86400 : seconds);
  const text = error.message.replace(/\d{6,}/, inDays).replace(/^`[\w.\[\]()', -]+`: /, "");
  say(note, text[0].toUpperCase() + text.slice(1));
  field.ariaInvalid = "true";
  field.focus();
  return true;
}

let toastTimer;

export function toast(text, level = "") {
  const note = document.getElementById("toast");
  Object.assign(say(note, text), { className: `notice ${level}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (note.hidden = true), level ? 12_000 : 4000);
}

function afterWarming({ id, status, progress }, done) {
  return status === "hot" ? `${id} is hot.` : progress && !progress.startsWith("asleep") ? `${id}: ${progress}.` : done;
}

function confirmed(action, [first, ...rest]) {
  const dialog = document.getElementById("confirm"), list = dialog.querySelector("ul");
  say(dialog.querySelector("p"), first);
  list.replaceChildren();
  for (const line of rest) say(add(list, "li"), line);
  list.hidden = !rest.length;
  dialog.querySelector("[value=yes]").textContent = `Yes, ${action.toLowerCase()}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

function showKey(key) {
  for (const slot of document.querySelectorAll("[data-key-slot]")) slot.textContent = key;
  const panel = document.getElementById("new-key");
  panel.hidden = false;
  panel.querySelector("button").focus();
}
