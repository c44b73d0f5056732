// Asks a model, and waits for it if it is cold.

import { call, linesOf } from "./api.js";
import { add, say } from "./elements.js";

/** Asking for a cold model again and again also tells the scheduler that someone still waits. */
export async function untilHot(model, note, signal) {
  const began = Date.now() / 1000;
  let bar;
  try {
    for (;;) {
      const card = await (await call("POST", `/console/api/v1/models/${encodeURIComponent(model)}/warm`, undefined, signal)).json();
      if (card.status === "hot") return;
      const now = Date.now() / 1000, left = Math.max(1, card.expected_ready_at - now);
      const words = left < 120 ? `${Math.round(left)} s` : `${Math.round(left / 60)} min`;
      say(note, `Waiting for ${model}: ${card.progress || "asking for a job"}.${card.expected_ready_at ? ` About ${words} to go.` : ""}`);
      bar ??= Object.assign(add(note.parentElement, "progress"), { ariaLabel: "Cold start" });
      if (card.expected_ready_at) bar.value = (now - began) / (now - began + left);
      else bar.removeAttribute("value");
      await new Promise((resolve) => setTimeout(resolve, 1500));
    }
  } finally {
    bar?.remove();
  }
}

export async function* chunksOf(response) {
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    if (line.slice(5).trim() === "[DONE]") return;
    const chunk = JSON.parse(line.slice(5));
    if (chunk.error) throw new Error(chunk.error.message);
    yield chunk;
  }
  throw new Error("The answer was cut off.");
}
