// A chat request, as a program would send it.

function python(value, indent = "    ") {
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const deeper = `${indent}    `, [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value).map(([key, each]) => (open === "{" ? `${JSON.stringify(key)}: ` : "") + python(each, deeper));
  const inOneLine = open + items.join(", ") + close;
  return inOneLine.length < 80 && !inOneLine.includes("\n") ? inOneLine : `${open}\n${items.map((item) => `${deeper}${item},\n`).join("")}${indent}${close}`;
}

export function asCode(url, body, project) {
  const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  const client = [`base_url=${JSON.stringify(`${url}/v1`)}`, 'api_key=os.environ["HOTPOOL_API_KEY"]', ...(project ? [`project="${project}"`] : [])];
  const fields = Object.entries(body).map(([name, value]) => `    ${name}=${python(value)},\n`).join("");
  const headers = ['-H "Authorization: Bearer $HOTPOOL_API_KEY"', "-H 'Content-Type: application/json'", ...(project ? [`-H 'OpenAI-Project: ${project}'`] : [])];
  return {
    python: `import os\n\nfrom openai import OpenAI\n\nclient = OpenAI(${client.join(", ")})\nreply = client.chat.completions.create(\n${fields})\nprint(reply.choices[0].message.content)`,
    curl: [`curl ${quoted(`${url}/v1/chat/completions`)}`, ...headers, `-d ${quoted(JSON.stringify(body))}`].join(" \\\n  "),
  };
}
