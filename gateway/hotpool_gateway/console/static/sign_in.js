// Spends a link that signs in once.

import { submit } from "./forms.js";

function spendLink() {
  const link = location.hash.slice(1);
  if (!link) return;
  history.replaceState(null, "", location.pathname + location.search);
  submit(document.getElementById("sign-in"), { link });
}

addEventListener("hashchange", spendLink);
spendLink();
