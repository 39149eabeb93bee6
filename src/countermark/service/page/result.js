// An answer in plain words. Whatever came from outside is added as text, never as markup.

const MAX_SHADES = 20_000;
const MAX_SPANS_LISTED = 20;

const INTACT =
  "The words of the body are unchanged since marking. Not checked in a document: link " +
  "targets, formatting, whether words are hidden, headers, footers, comments and pictures.";

const VERDICTS = {
  marked: ["Watermark found", "This text, or part of it, carries one of this service's marks."],
  not_found: [
    "No watermark found",
    "This does not show that a person wrote it. It may be unmarked, rewritten, or marked by " +
      "someone else.",
  ],
  too_short: [
    "Too short to test",
    "There is too little text, or it repeats itself too much, to say anything about it.",
  ],
};

export const byId = (id) => document.getElementById(id);

const number = (value) => value.toLocaleString("en");

function element(tag, content, className) {
  const made = document.createElement(tag);
  made.append(...[content].flat());
  if (className) made.className = className;
  return made;
}

// Rounded towards the weaker claim. Past a trillion, a larger number tells a reader nothing more.
function chance(log10p) {
  const odds = 10 ** Math.min(-log10p, 12);
  const step = 10 ** Math.max(0, Math.floor(Math.log10(odds)) - 1);
  const words = { notation: odds < 1e6 ? "standard" : "compact", compactDisplay: "long" };
  return `under 1 in ${(Math.floor(odds / step) * step).toLocaleString("en", words)}`;
}

function facts(answer, name) {
  const { key, recipient, payload, payload_bits: bits, intact, documents } = answer;
  const evidence = key && chance(answer.log10_p);
  const misread = chance(Math.log10(answer.payload_error || 1e-300));
  const rows = [
    ["File", name],
    ["Documents", documents && `${number(documents.length)}, tested together and then each alone`],
    ["Model", answer.model],
    ["Key", key && `${key} (${answer.scheme})`],
    ["Recipient", recipient && element("strong", element("bdi", recipient))],
    ["Payload", payload && [element("strong", payload), ` (chance of a misreading: ${misread})`]],
    ["Payload", !payload && bits && `${bits} bits, too faint to read`],
    ["Edits", intact != null && (intact ? INTACT : "Edited or cut since marking")],
    ["Evidence", key && `Chance that unmarked text looks like this: ${evidence}`],
  ];
  return rows
    .filter(([, value]) => value)
    .flatMap(([label, value]) => [element("dt", label), element("dd", value)]);
}

function warnings(answer) {
  const { key, spans = [], payload, recipient, unread = [] } = answer;
  const otherKeys = [...new Set(spans.map((span) => span.key))].filter((other) => other !== key);
  const others = [...new Set(spans.map((span) => span.recipient))]
    .filter((other) => other && other !== recipient);
  return [
    unread.length && "This is not a verdict on the whole file.",
    ...unread.map((part) => `Not read: ${part}`),
    answer.layout_only && "Only the layout was examined. For a mark in the words, run OCR first.",
    answer.verdict === "too_short" && answer.layers?.some(({ name }) => name === "layout") &&
      "A key for pages reads only the pages of a PDF or a picture, and no text.",
    otherKeys.length && `Also marked with: ${otherKeys.join(", ")}.`,
    answer.outer_only &&
      "Only the outer layer was checked, which any holder of that key could write.",
    answer.guessable_key &&
      "This key is published or easy to guess, so anyone could have written its mark.",
    answer.inner_missing &&
      "The inner layer does not confirm it, so this text was edited or imitated.",
    others.length && `Parts of it are from the copies of: ${others.join("; ")}.`,
    spans.some((span) => span.payload && !span.recipient && span.payload !== payload) &&
      "Other passages carry other payloads.",
  ].filter(Boolean).map((warning) => element("li", warning));
}

// Offsets count code points, where JavaScript's strings count UTF-16 units.
function highlighted(text, spans, shades) {
  const points = Array.from(text);
  const levels = new Int8Array(points.length).fill(-1);
  for (const { start, end } of spans) levels.fill(shades.length ? 0 : 1, start, end);
  for (const [start, end, layer] of shades) levels.fill(Math.min(layer, 3), start, end);
  const shown = document.createDocumentFragment();
  let passage = null;
  for (let start = 0, end = 1; start < points.length; start = end++) {
    while (levels[end] === levels[start]) end++;
    const run = points.slice(start, end).join("");
    if (levels[start] < 0) {
      passage = null;
      shown.append(run);
    } else {
      passage ??= shown.appendChild(element("mark", []));
      passage.append(element("span", run, `shade-${levels[start]}`));
    }
  }
  return shown;
}

function markOf({ key, recipient, payload }) {
  if (recipient) return `key ${key}, recipient ${recipient}`;
  return `key ${key}${payload ? `, payload ${payload}` : ""}`;
}

function listed(spans) {
  const items = spans.slice(0, MAX_SPANS_LISTED).map((span) =>
    element("li", `Characters ${number(span.start)} to ${number(span.end)}: ${markOf(span)}`));
  const more = spans.length - items.length;
  return more ? [...items, element("li", `And ${number(more)} more`)] : items;
}

function showPassages({ spans = [], shades = [], layers = [], characters }, text) {
  // A mark in the layout of the pages has no place in the text.
  spans = spans.filter((span) => span.end);
  byId("passages").hidden = !spans.length;
  // Past this many, colouring each token would freeze a phone.
  if (shades.length > MAX_SHADES) shades = [];
  const names = layers.filter((layer) => layer.z != null).map(({ name }) => `Layer: ${name}`);
  const legend = shades.length ? ["No sign", ...names] : [null, "Marked"];
  byId("legend").replaceChildren(
    ...legend.flatMap((name, level) =>
      name ? element("li", name, `shade-${Math.min(level, 3)}`) : []),
  );
  byId("shown").replaceChildren(spans.length ? highlighted(text, spans, shades) : "");
  const throughout = spans.length === 1 && spans[0].end - spans[0].start > 0.9 * characters;
  byId("spans").replaceChildren(...(throughout ? [] : listed(spans)));
}

function showDocuments({ documents = [] }) {
  const marked = documents.filter(({ verdict }) => verdict === "marked");
  const items = marked.slice(0, MAX_SPANS_LISTED).map((found) => {
    const { part, sheet, row, position, id } = found;
    const at = row ? `row ${row}` : position && `record ${position}`;
    const place = [part, sheet && `sheet ${sheet}`, at, id].filter(Boolean).join(", ");
    return element("li", `Marked, tested alone: ${place || "the rest"} (${markOf(found)})`);
  });
  const more = marked.length - items.length;
  if (more) items.push(element("li", `And ${number(more)} more`));
  byId("documents").replaceChildren(...items);
}

function showLayers({ verdict, layers = [] }) {
  byId("layers").hidden = verdict !== "marked" || layers.length < 2;
  const rows = layers.map(({ name, found, log10_p: log10p }) => {
    const cells = found ? ["Confirmed", chance(log10p)] : ["Not confirmed", "–"];
    const heading = Object.assign(element("th", name), { scope: "row" });
    return element("tr", [heading, ...cells.map((cell) => element("td", cell))]);
  });
  byId("layers").tBodies[0].replaceChildren(...rows);
}

function offer(link, content) {
  URL.revokeObjectURL(link.href);
  link.hidden = content === undefined;
  link.href = URL.createObjectURL(new Blob([content ?? ""]));
}

export function showResult(answer, { pasted, name }) {
  const [verdict, meaning] = VERDICTS[answer.verdict];
  byId("banner").className = answer.verdict;
  byId("verdict").textContent =
    answer.unread?.length && answer.verdict !== "marked" ? `${verdict} in what was read` : verdict;
  byId("meaning").textContent = meaning;
  byId("facts").replaceChildren(...facts(answer, name));
  byId("warnings").replaceChildren(...warnings(answer));
  showPassages(answer, pasted ?? answer.text);
  showDocuments(answer);
  showLayers(answer);
  offer(byId("receipt"), JSON.stringify(answer.receipt, null, 2) + "\n");
  offer(byId("checked"), pasted);
  byId("result").hidden = false;
  const first = byId("shown").querySelector("mark");
  byId("shown").scrollTop = first ? first.offsetTop - 64 : 0;
  byId("verdict").focus();
}
