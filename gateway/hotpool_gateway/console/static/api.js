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
