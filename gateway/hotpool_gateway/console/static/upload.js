// Uploads a batch's file, with progress, and starts the batch.

import { aboutTheFile, call, upload } from "./api.js";
import { attempt, toast, valuesOf } from "./forms.js";
import { refresh } from "./live.js";

const form = document.getElementById("upload");
const { file: chooser, endpoint } = form.elements;
const progress = form.querySelector("progress");
const uploaded = new WeakMap(); // so that a mistake in another field costs no second upload

chooser.addEventListener("change", async () => {
  const route = (await chooser.files[0]?.slice(0, 65536).text().catch(() => ""))?.match(/"url"\s*:\s*"(\/v1\/[^"]+)"/)?.[1];
  if ([...endpoint.options].some((option) => option.value === route)) endpoint.value = route;
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, async () => {
    const [file] = chooser.files;
    if (file.size > Number(chooser.dataset.most)) throw aboutTheFile(new Error("It is too large. `hotpool batch run` splits it."));
    const batch = { endpoint: endpoint.value, metadata: { file: file.name }, ...valuesOf(form) }; // the next may be chosen meanwhile
    if (!uploaded.has(file)) uploaded.set(file, await upload(file, "batch", progress));
    await call("POST", "/console/api/v1/batches", { ...batch, input_file_id: uploaded.get(file) });
    if (chooser.files[0] === file) form.reset();
    toast("The batch has begun.");
    await refresh();
  });
});
