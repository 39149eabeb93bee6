// Sends a text or a file to the service. result.js shows the answer.

import { byId, showResult } from "./result.js";

let latest = 0;

// The first link that `serve` prints holds a token.
const linkedToken = () => new URLSearchParams(location.hash.slice(1)).get("token") ?? "";

function askForToken() {
  byId("token-field").hidden = false;
  byId("token").focus();
}

async function post(path, type, body) {
  const headers = { "Content-Type": type };
  const token = byId("token").value.trim() || linkedToken();
  if (/[^!-~]/.test(token)) throw new Error("That is not an access token.");
  if (token) headers.Authorization = `Bearer ${token}`;
  const reply = await fetch(path, { method: "POST", headers, body }).catch(() => {
    throw new Error("The service cannot be reached, or the file cannot be read.");
  });
  if (reply.ok) return reply.json();
  if (reply.status === 401) {
    askForToken();
    throw new Error(token ? "That access token is unknown or revoked." : "Enter an access token.");
  }
  // A proxy's refusal is not JSON.
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(`Not checked: ${detail ?? `the service answered ${reply.status}`}.`);
}

// `ask` gives the answer, and `source` the pasted text or the file's name.
async function check(ask, source) {
  const turn = ++latest;
  byId("result").hidden = true;
  byId("problem").textContent = "";
  byId("progress").textContent = "Checking…";
  try {
    const answer = await ask();
    if (turn === latest) showResult(answer, source);
  } catch (error) {
    if (turn === latest) byId("problem").textContent = error.message;
  }
  if (turn === latest) byId("progress").textContent = "";
}

function checkText() {
  // Half an emoji would be saved as another character than the one that was signed.
  const text = byId("text").value.replace(/\p{Surrogate}/gu, "\ufffd");
  const body = JSON.stringify({ text, receipt: true, shades: true });
  check(() => {
    if (!text.trim()) throw new Error("Paste a text first, or choose a file.");
    return post("v1/detect", "application/json", body);
  }, { pasted: text });
}

function checkFiles([file, ...others]) {
  // Only the extension is sent: a file's name may be private, and proxies log addresses.
  const format = file.name.match(/\.([a-z0-9]{1,10}(\.(gz|bz2|xz|zst))?)$/i)?.[1] ?? "unknown";
  const path = `v1/detect/document?format=${format}&receipt=true&show=true`;
  check(() => {
    if (others.length) throw new Error("Check one file at a time.");
    return post(path, "application/octet-stream", file);
  }, { name: file.name });
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  checkText();
});
// A verdict must never stand beside a text that it is not about.
byId("text").addEventListener("input", () => {
  latest++;
  byId("result").hidden = true;
  byId("progress").textContent = "";
});
byId("choose").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", ({ target }) => {
  if (target.files.length) checkFiles(target.files);
  target.value = "";
});

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  checkFiles(event.dataTransfer.files);
});

if (!linkedToken()) askForToken();
