// From a table and a prompt to a batch. The gateway reads the table, and makes the requests.

import { aboutTheFile, call, upload } from "./api.js";
import { untilHot } from "./asking.js";
import { add, addTable, say } from "./elements.js";
import { attempt, toast, valuesOf } from "./forms.js";

const [form, drop, preview, rest, columns, wanted, note, trial] = ["table", "drop", "preview", "rest", "columns", "wanted", "note", "trial"].map(
  (id) => document.getElementById(id),
);
let stored = null; // the file that was uploaded, and its id

const convert = async (action, options) => (await call("POST", `/console/tables/${stored.id}/${action}`, options)).json();

async function look() {
  const chooser = form.elements.file, [file] = chooser.files, { sheet, encoding } = valuesOf(form);
  const named = form.elements.column.value.trim();
  if (!file) return;
  rest.hidden = true;
  for (const each of [preview, columns, trial, note]) each.replaceChildren();
  if (file.size > Number(chooser.dataset.most)) throw aboutTheFile(new Error("It is too large for this page. `hotpool batch run` takes it."));
  if (stored?.file !== file) {
    if (stored) call("DELETE", `/console/api/v1/files/${stored.id}`).catch(() => {});
    stored = null;
    stored = { file, id: await upload(file, "user_data", document.getElementById("uploading")) };
  }
  add(preview, "p", "muted", "Reading it…");
  const table = await convert("look", { sheet, encoding, template: named ? `{${named}}` : undefined }).catch((error) => {
    document.getElementById("more").open ||= error.message.includes("under More");
    throw aboutTheFile(error);
  }).finally(() => preview.replaceChildren());
  addTable(preview, "Its first rows", table.columns.map((name) => ` ${name}`), table.rows);
  add(preview, "small", "", "If these are not your columns, name one of them under More.");
  add(columns, "span", "muted", "Put in a column:");
  for (const name of table.columns) Object.assign(add(columns, "button", "", name), { type: "button", onclick: () => putIn(name) });
  rest.hidden = false;
}

/** A file that is chosen while another is read has its turn next. */
async function lookAtTheLatest() {
  if (form.ariaBusy) return setTimeout(lookAtTheLatest, 200);
  await attempt(form, look);
}

function putIn(name) {
  const prompt = form.elements.template;
  prompt.setRangeText(`{${name}}`, prompt.selectionStart, prompt.selectionEnd, "end");
  prompt.focus();
}

function addColumn() {
  const row = wanted.appendChild(document.getElementById("column").content.firstElementChild.cloneNode(true));
  const [name, kind, choices] = row.querySelectorAll("input, select");
  kind.addEventListener("change", () => (choices.closest("label").hidden = kind.value !== "choice"));
  row.querySelector("button").addEventListener("click", () => row.remove());
  name.focus();
}

/** Each field may be null, so that a row which does not say need not be made up. */
function schema() {
  const fields = [...wanted.children].map((row) => {
    const [name, kind, listed, description] = [...row.querySelectorAll("input, select")].map((field) => field.value.trim());
    const choices = [...new Set(listed.split(/[,;]/).map((each) => each.trim()).filter(Boolean))];
    if (!name) throw new Error("Give each of your columns a name, or remove it.");
    if (kind === "choice" && !choices.length) throw new Error(`Say which choices \`${name}\` has.`);
    const shape = { choice: { type: "string", enum: choices }, list: { type: "array", items: { type: "string" } } }[kind] ?? { type: kind };
    return [name, { anyOf: [shape, { type: "null" }], ...(description && { description }) }];
  });
  const names = fields.map(([name]) => name), twice = names.find((name, place) => names.indexOf(name) !== place);
  if (twice) throw new Error(`Two of your columns are called \`${twice}\`.`);
  return names.length ? { type: "object", properties: Object.fromEntries(fields), required: names, additionalProperties: false } : undefined;
}

function options() {
  const values = { ...valuesOf(form), schema: schema() };
  if (!/\{[^{}]+\}/.test(values.template ?? "")) {
    throw Object.assign(new Error("Put in at least one column, or every row would get the same prompt."), { param: "template" });
  }
  if (!(values.max_tokens === undefined || (Number.isInteger(values.max_tokens) && values.max_tokens > 0))) {
    throw Object.assign(new Error("It must be a whole number."), { param: "max_tokens" });
  }
  return values;
}

async function cellsFor({ request, problem }, names) {
  try {
    if (problem) throw new Error(problem);
    const [{ message, finish_reason }] = (await (await call("POST", `/console/api${request.url}`, request.body)).json()).choices;
    if (!names) return [message.content ?? "", finish_reason === "length" ? "It was cut at its limit of tokens." : ""];
    if (finish_reason === "length") throw new Error("The answer was cut at its limit of tokens.");
    const answer = JSON.parse(message.content);
    return [...names.map((name) => [answer[name] ?? ""].flat().join(", ")), ""];
  } catch (error) {
    return [...(names ?? [""]).map(() => ""), error instanceof SyntaxError ? "The answer does not have your columns." : error.message];
  }
}

async function tryFive() {
  const chosen = options(), names = chosen.schema?.required;
  trial.replaceChildren();
  note.textContent = "Reading the table…";
  try {
    const { first, rows } = await convert("sample", chosen);
    await untilHot(chosen.model, note);
    note.textContent = "Asking the model…";
    const prompt = ({ request }) => (request ? request.body.messages.at(-1).content.slice(0, 300) : "");
    const answers = await Promise.all(first.map(async (each) => [prompt(each), ...(await cellsFor(each, names))]));
    addTable(trial, "The first rows' answers", ["Prompt", ...(names ?? ["Answer"]).map((name) => ` ${name}`), "Problem"], answers);
    say(note, `These are the first ${first.length} of ${rows.toLocaleString("en")} rows.`);
  } catch (error) {
    note.replaceChildren();
    throw error;
  }
}

async function runAll() {
  const chosen = options();
  note.textContent = "Starting the batch…";
  await convert("run", chosen).finally(() => note.replaceChildren());
  location.assign("/console/batches");
}

const inTurn = (work) => (form.ariaBusy ? toast("Wait until the last step has ended, and press it again.", "bad") : attempt(form, work));

if (form) {
  drop.addEventListener("change", lookAtTheLatest);
  document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    form.elements.file.files = event.dataTransfer.files;
    lookAtTheLatest();
  });
  document.getElementById("add").addEventListener("click", addColumn);
  document.getElementById("try").addEventListener("click", () => inTurn(tryFive));
  document.getElementById("run").addEventListener("click", () => inTurn(runAll));
}
