// oidc-provider, set up as a campus would: PKCE, rotating refresh tokens, and claims behind the userinfo endpoint.
// Its people, keys and clients are in a file, which is read at each request.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [installed, port, file] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${installed}/`).resolve("oidc-provider"));
const state = () => JSON.parse(readFileSync(file));

function provider({ keys, clients, claimsInIdToken }) {
  return new Provider(`http://127.0.0.1:${port}`, {
    clients,
    jwks: { keys },
    cookies: { keys: ["for tests"], short: { sameSite: "lax" }, long: { sameSite: "lax" } },
    claims: { openid: ["sub"], profile: ["preferred_username", "groups"], email: ["email"] },
    conformIdTokenClaims: !claimsInIdToken,
    rotateRefreshToken: true,
    findAccount: (_, sub) => state().people[sub] && { accountId: sub, claims: () => ({ sub, ...state().people[sub] }) },
    extraTokenClaims: (_, token) => state().people[token.accountId],
    features: {
      deviceFlow: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ audience: "hotpool", scope: "inference", accessTokenFormat: "jwt" }),
      },
    },
  }).callback();
}

let settings, handle;
createServer((request, response) => {
  const { people, down, ...wanted } = state();
  if (down) return response.writeHead(503).end();
  if (settings !== (settings = JSON.stringify(wanted))) handle = provider(wanted); // its grants outlast this
  console.log(request.method, request.url.split("?")[0]);
  handle(request, response);
}).listen(port, "127.0.0.1");
