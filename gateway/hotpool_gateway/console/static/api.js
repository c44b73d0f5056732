// Calls to the gateway, with the session's CSRF token.

export const csrfToken = document.querySelector("meta[name=csrf-token]").content;

export class Refusal extends Error {
  constructor(status, text) {
    super(`The gateway answered ${status}.`);
    try {
      const { message, param, code } = JSON.parse(text).error;
      Object.assign(this, { message, param, code });
    } catch {
      // A proxy's own error page.
    }
  }
}

export const UNREACHABLE = "The gateway cannot be reached. Try again.";

/** The response, if it is a good one. */
export async function call(method, url, body, signal) {
  const headers = { "content-type": "application/json", "x-csrf-token": csrfToken };
  const response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  const refusal = new Refusal(response.status, await response.text());
  if (refusal.code === "session_ended") location.reload();
  throw refusal;
}

export async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

/** Returns the file's id. The page is not left meanwhile without a question. */
export async function upload(file, purpose, bar) {
  const request = new XMLHttpRequest(), body = new FormData(); // fetch reports no progress
  const stay = (event) => event.preventDefault();
  body.append("purpose", purpose);
  body.append("file", file);
  request.open("POST", "/console/api/v1/files");
  request.setRequestHeader("x-csrf-token", csrfToken);
  request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
  Object.assign(bar, { value: 0, hidden: false });
  addEventListener("beforeunload", stay);
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  removeEventListener("beforeunload", stay);
  bar.hidden = true;
  if (request.status === 200) return JSON.parse(request.responseText).id;
  if (request.status) throw aboutTheFile(new Refusal(request.status, request.responseText));
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw aboutTheFile(new Error("The file has been changed or moved since you chose it. Choose it again."));
  });
  throw new Error(UNREACHABLE);
}

export const aboutTheFile = (error) => Object.assign(error, { param: "file" });
