// Uploads a batch's file, with progress, and starts the batch.

import { call, csrfToken, Refusal, UNREACHABLE } from "./api.js";
import { attempt, toast, valuesOf } from "./forms.js";
import { refresh } from "./live.js";

const form = document.getElementById("upload");
const { file: chooser, endpoint } = form.elements;
const progress = form.querySelector("progress");
const uploaded = new WeakMap(); // so that a mistake in another field costs no second upload

const aboutTheFile = (error) => Object.assign(error, { param: "file" });

function upload(file) {
  const request = new XMLHttpRequest(), body = new FormData(); // fetch reports no progress
  body.append("purpose", "batch");
  body.append("file", file);
  request.open("POST", "/console/api/v1/files");
  request.setRequestHeader("x-csrf-token", csrfToken);
  request.upload.onprogress = (event) => (progress.value = event.loaded / event.total);
  Object.assign(progress, { value: 0, hidden: false });
  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onload = () => {
      if (request.status === 200) resolve(JSON.parse(request.responseText).id);
      else reject(aboutTheFile(new Refusal(request.status, request.responseText)));
    };
    request.send(body);
  }).finally(() => (progress.hidden = true));
}

chooser.addEventListener("change", async () => {
  const route = (await chooser.files[0]?.slice(0, 65536).text())?.match(/"url"\s*:\s*"(\/v1\/[^"]+)"/)?.[1];
  if ([...endpoint.options].some((option) => option.value === route)) endpoint.value = route;
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, async () => {
    const [file] = chooser.files;
    if (file.size > Number(chooser.dataset.most)) throw aboutTheFile(new Error("It is too large. `hotpool batch run` splits it."));
    if (!uploaded.has(file)) uploaded.set(file, await upload(file));
    const batch = { input_file_id: uploaded.get(file), endpoint: endpoint.value, metadata: { file: file.name } };
    await call("POST", "/console/api/v1/batches", { ...batch, ...valuesOf(form) });
    form.reset();
    toast("The batch has begun.");
    await refresh();
  });
});
