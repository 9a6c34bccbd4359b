// The page for trying a served model. Users' texts enter it only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);

/** What /info says of the model, once it has answered. */
let model = null;
/** Cancels the request that is under way, if there is one. */
let pending = null;

// Talking to the server

async function ask(path, body, signal) {
  const key = byId("key").value.trim();
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, so a key outside ASCII is sent as its UTF-8.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(key));
  if (key) headers.Authorization = `Bearer ${keyBytes}`;
  const request = body ? { method: "POST", body: JSON.stringify(body) } : {};

  let response;
  try {
    response = await fetch(path, { ...request, headers, signal });
  } catch {
    throw new Error("The server is not answering. Start it again with pairtune serve, then retry.");
  }
  byId("key-form").hidden = response.status !== 401;
  if (response.status === 401) {
    byId("key").focus();
    byId("key").select();
    if (key) throw new Error("That key is wrong. Check it and try again.");
    throw new Error("Enter the server's key first.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.error ?? `The server answered with status ${response.status}.`);
}

/** Fetch the model's description, and fit the form to it. */
async function connect(signal) {
  model = await ask("info", null, signal);
  const labels = Object.values(Object.values(model.model_type)[0].id2label);
  const isRanker = model.task === "ranking" && !model.single_text;
  const canRank = labels.length <= 2 && !model.single_text &&
    !["tagging", "multilabel"].includes(model.task);

  byId("about").textContent = `${model.model_id}, a ${model.task} model`;
  byId("context-field").hidden = !model.context;
  byId("context-name").textContent = `Context: ${model.context}`;
  byId("second-field").hidden = model.single_text;
  byId("predict").hidden = isRanker;
  byId("rank").hidden = !canRank;
  byId("rank-hint").hidden = !canRank || isRanker;
  if (model.single_text) byId("first-name").textContent = "Text";
  if (isRanker) {
    byId("first-name").textContent = "Query";
    byId("second-name").textContent = "Texts to rank, one on each line";
    byId("rank").textContent = "Rank";
    byId("rank").className = "primary";
  }
}

// Building the result

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** A cell is a text, or a list of a text and the elements that go below it. */
function contentOf(cell) {
  const [text, ...below] = [cell].flat();
  return [element("bdi", text), ...below];
}

/** A table whose first `chosenRows` are marked. */
function table(headings, rows, chosenRows = 0) {
  const body = element("tbody");
  for (const [number, cells] of rows.entries()) {
    const row = element("tr", ...cells.map((cell) => element("td", ...contentOf(cell))));
    if (number < chosenRows) row.className = "chosen";
    body.append(row);
  }
  const head = element("tr", ...headings.map((heading) => element("th", heading)));
  return element("table", element("thead", head), body);
}

const percent = (probability, digits = 1) => `${(100 * probability).toFixed(digits)}%`;
/** The start of a long text, by whole characters. */
const shortened = (text) => ([...text].length > 120 ? `${[...text].slice(0, 120).join("")}…` : text);
const rounded = (score) => String(Number(score.toPrecision(4)));

/** A probability and its threshold in percent, with enough digits to show which is larger. */
function percentsApart(probability, threshold) {
  const differAt = (digits) => percent(probability, digits) !== percent(threshold, digits);
  const digits = [1, 2, 3, 4, 5, 6].find(differAt) ?? 1;
  return [percent(probability, digits), percent(threshold, digits)];
}

/** A sentence on what this model's scores mean. */
function scale() {
  if (model.task === "ranking") return "Scores run from 0 to 1, and higher is more relevant.";
  if (model.positive_label) return `The score is the probability of “${model.positive_label}”.`;
  if (!model.label_range) return "The score is on the scale of the training labels.";
  const [low, high] = model.label_range.map(rounded);
  return `The labels that the model learned from run from ${low} to ${high}.`;
}

/** A sentence on why the first label of the answer was chosen. */
function reason(answer) {
  const positive = answer.find((each) => each.label === model.positive_label);
  if (model.threshold === null || !positive) return "It is the most probable label.";
  const [probability, threshold] = percentsApart(positive.score, model.threshold);
  const verdict = positive === answer[0] ? "reaches" : "is below";
  return (
    `The probability of “${positive.label}” is ${probability}, ` +
    `which ${verdict} this model's threshold of ${threshold}.`
  );
}

function classResult(answer) {
  const rows = answer.map(({ label, score }) => [label, percent(score)]);
  return [
    element("h2", "Answer: ", element("bdi", answer[0].label)),
    element("p", reason(answer)),
    table(["Label", "Probability"], rows, 1),
  ];
}

function multilabelResult(answer) {
  const numbers = model.model_type.classifier.label2id;
  const given = answer.filter(({ applies }) => applies).map(({ label }) => label);
  const rows = answer.map(({ label, score }) => {
    const [probability, threshold] = percentsApart(score, model.thresholds[numbers[label]] ?? 0.5);
    return [label, threshold, probability];
  });
  return [
    element("h2", "Answer: ", element("bdi", given.join(", ") || "no label")),
    element("p", "A label applies where its probability reaches its threshold."),
    table(["Label", "Threshold", "Probability"], rows, given.length),
  ];
}

/** The part of a long text that decided the answer; nothing for a text that fits. */
function evidenceOf([{ evidence }]) {
  if (!evidence) return [];
  const heading = element("p", "The text is long, so it was read in parts. This one decided:");
  return [heading, element("blockquote", element("bdi", evidence))];
}

/**
 * Runs of words with their kind, which is null outside any span, and the lowest probability of
 * their tags. B-PER then I-PER is one run.
 */
function spansOf(answer) {
  const spans = [];
  let isOpen = false;
  for (const { word, label, score } of answer) {
    const [, letter, name] = label.match(/^([BIESLUM])[-_](.+)$/i) ?? [null, "S", label];
    const kind = /^(O|OK)$/i.test(label) ? null : name;
    const last = spans.at(-1);
    if (isOpen && /[IELM]/i.test(letter) && last.kind === kind) {
      last.words.push(word);
      last.score = Math.min(last.score, score);
    } else spans.push({ kind, words: [word], score });
    isOpen = /[BIM]/i.test(letter);
  }
  return spans;
}

function taggingResult(answer) {
  const sentence = element("p");
  sentence.className = "sentence";
  sentence.dir = "auto";
  const spans = spansOf(answer);
  for (const { kind, words } of spans) {
    const text = words.join(" ");
    sentence.append(kind === null ? text : element("mark", text, element("small", kind)), " ");
  }
  const found = spans.filter(({ kind }) => kind !== null);
  if (!found.length) {
    return [element("h2", "Nothing found"), element("p", "The model tagged none of the words."), sentence];
  }
  const counts = new Map();
  for (const { kind } of found) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  const summary = [...counts].map(([kind, count]) => `${count} ${kind}`).join(", ");
  const rows = found.map(({ words, kind, score }) => [words.join(" "), kind, percent(score)]);
  const heading = element("h2", "Found: ", element("bdi", summary));
  const note = element("p", "For several words, the probability is that of the least certain.");
  const hasPhrases = found.some(({ words }) => words.length > 1);
  return [heading, sentence, table(["Words", "Tag", "Probability"], rows), ...(hasPhrases ? [note] : [])];
}

// What the buttons do

function textOf(id) {
  const text = byId(id).value.trim();
  if (text) return text;
  byId(id).focus();
  throw new Error(`“${byId(`${id}-name`).textContent}” is empty. Fill it in first.`);
}

async function predict(signal) {
  const boxes = [model.context && "context", "first", !model.single_text && "second"];
  const texts = boxes.filter(Boolean).map(textOf);
  const inputs = texts.length > 1 ? texts : texts[0];
  const answer = await ask("predict", { inputs }, signal);
  if (model.task === "tagging") return taggingResult(answer);
  if (model.task === "multilabel") return [...multilabelResult(answer), ...evidenceOf(answer)];
  if (answer.length > 1) return [...classResult(answer), ...evidenceOf(answer)];
  const score = element("h2", `Score: ${rounded(answer[0].score)}`);
  return [score, element("p", scale()), ...evidenceOf(answer)];
}

async function rank(signal) {
  const context = model.context ? textOf("context") : undefined;
  const query = textOf("first");
  const texts = textOf("second").split("\n").filter((line) => line.trim());
  const answer = await ask("rerank", { context, query, texts }, signal);
  const rows = answer.map((each) => {
    const text = each.evidence ? shortened(texts[each.index]) : texts[each.index];
    return [[text, ...evidenceOf([each])], each.score.toFixed(4)];
  });
  const lines = texts.length === 1 ? "The one line" : `Each of the ${texts.length} lines`;
  const how = element("p", `${lines} of the second box was scored against the first. ${scale()}`);
  return [element("h2", "Best first"), how, table(["Text", "Score"], rows)];
}

/** Drop the result and any request under way, since they no longer belong to the texts. */
function clear() {
  pending?.abort();
  pending = null;
  byId("problem").textContent = "";
  byId("result").replaceChildren();
  showBusy(false);
}

/** Show a message under the form that it is about. */
function showProblem(message) {
  byId(byId("key-form").hidden ? "texts" : "key-form").after(byId("problem"));
  byId("problem").textContent = message;
}

function showBusy(isBusy) {
  byId("texts").setAttribute("aria-busy", isBusy);
  byId("status").textContent = isBusy ? "Working…" : "";
}

/** Show what `action` returns, or its error. */
async function run(action) {
  clear();
  pending = new AbortController();
  const { signal } = pending;
  showBusy(true);
  try {
    // Each time, since the server may have been restarted with another model or threshold.
    await connect(signal);
    const result = await action(signal);
    if (!signal.aborted) byId("result").replaceChildren(...result);
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
  if (!signal.aborted) showBusy(false);
}

function submit(wantsRank) {
  // A ranker has no Predict button.
  run((signal) => (wantsRank || byId("predict").hidden ? rank(signal) : predict(signal)));
}

byId("texts").addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.submitter === byId("rank"));
});
byId("texts").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(false);
});
byId("texts").addEventListener("input", clear);
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  run(() => {
    byId("first").focus();
    return [];
  });
});

connect().catch((error) => {
  byId("about").textContent = "";
  // The key's form already says what is needed.
  if (byId("key-form").hidden) showProblem(error.message);
});
