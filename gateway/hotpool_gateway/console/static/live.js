// Keeps the page current: fetches it again, and changes only what differs, so that focus and typing stay.
// An element with `data-keep` belongs to a script, and is left alone.

const main = document.querySelector("main");
const connection = document.getElementById("connection");
const PATIENCE = 30_000;
let timer, newest = 0, updatedAt = new Date();

export async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== newest) return;
    if (response.redirected) return location.assign(response.url);
    if (!response.ok) {
      showLoss(page.getElementById("problem")?.textContent);
    } else if (page.body.className !== document.body.className) {
      return location.reload(); // an error page has recovered
    } else {
      morph(main, page.querySelector("main"));
      [connection.hidden, updatedAt] = [true, new Date()];
    }
  } catch {
    if (turn !== newest) return;
    showLoss();
  }
  document.body.toggleAttribute("data-stale", !connection.hidden);
  schedule();
}

function showLoss(why = "The connection to the gateway is lost.") {
  connection.textContent = `${why} This is the state at ${updatedAt.toLocaleTimeString()}. Trying again…`;
  connection.hidden = false;
}

export function schedule() {
  const seconds = connection.hidden ? Number(main.dataset.live) : 2;
  if (seconds) timer = setTimeout(() => document.hidden || refresh(), seconds * 1000);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && Number(main.dataset.live)) refresh();
});

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  if (old.nodeName === "INPUT" && old.value === old.defaultValue && old.value !== fresh.value) old.value = fresh.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (["open", "aria-invalid", "aria-busy"].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, [...fresh.childNodes]);
}

function morphChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    if (old) morph(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  nodes.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index] ?? null));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** A form is known by where it sends, so that a button never turns into another's under the pointer. */
function identity(node) {
  return `${node.nodeName} ${node.id ?? ""} ${node.dataset?.send ?? ""}`;
}
