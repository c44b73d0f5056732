// What every page does.

import { submit, toast } from "./forms.js";
import { refresh, schedule } from "./live.js";

function remember(name, value) {
  document.cookie = `hotpool_${name}=${encodeURIComponent(value)}; path=/console; max-age=31536000; samesite=lax`;
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  remember("theme", (root.dataset.theme = dark ? "light" : "dark"));
}

async function copy(source) {
  try {
    await navigator.clipboard.writeText(source.textContent);
    toast("Copied.");
  } catch {
    getSelection().selectAllChildren(source); // browsers allow the clipboard only over HTTPS
    toast("Selected. Copy it with your keyboard.");
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.send) return;
  event.preventDefault();
  submit(event.target);
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("a, button");
  if (control?.id === "theme") switchTheme();
  if (control?.dataset.copy) copy(document.getElementById(control.dataset.copy));
  if (control?.hasAttribute("data-swap")) {
    event.preventDefault(); // a new page would lose the key that was just made
    history.replaceState(null, "", control.href);
    refresh().then(() => document.getElementById("snippets")?.scrollIntoView({ block: "nearest" }));
  }
});

document.getElementById("project")?.addEventListener("change", (event) => remember("project", event.target.value));

// Or the next refresh might choose another model, while its snippet is being read.
const address = document.querySelector("[data-address]")?.dataset.address;
if (address) history.replaceState(null, "", address);

remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
const current = document.querySelector(".side [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3; // on a phone, the menu scrolls
schedule();
