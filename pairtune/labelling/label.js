// The labelling page. Users' texts enter it only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const POLL_MILLISECONDS = 1000;
/** No one reads a question in less. A move that comes sooner is the rest of a double tap. */
const READING_MILLISECONDS = 400;
/** With more classes than this, the buttons do not float over the text. */
const MOST_FLOATING_CLASSES = 4;

/** What the server last said. */
let state = null;
/** Whether a move is on its way. No other is taken until it has been saved. */
let busy = false;
/** Counts the moves, so that a poll which one has overtaken is ignored. */
let moveCount = 0;
let isCutOff = false;
/** The timer that runs while the question is too new to have been read, or else null. */
let unread = null;
/** This tab's moves in this job, for undo. They outlive a reload. */
let moves = [];

// Talking to the server

async function ask(path, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(path, request);
  } catch {
    throw new Error("pairtune label is not answering. Start it again to go on: all that it has confirmed is saved.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const error = new Error(answer?.error ?? `The server answered with status ${response.status}.`);
  error.isConflict = response.status === 409;
  throw error;
}

/** Send a move, and call `done` once it is on disk. Then show the next question. */
async function send(path, move, done) {
  if (busy) return;
  busy = true;
  moveCount += 1;
  try {
    const answer = await ask(path, { ...move, job: state.job });
    done();
    byId("problem").textContent = "";
    show(answer);
  } catch (error) {
    byId("problem").textContent = error.message;
    byId("saved").textContent = "Not saved.";
    isCutOff = false;
    const fresh = error.isConflict && (await ask("state").catch(() => null));
    if (fresh?.job === state.job) {
      if (path === "undo") moves.pop();
      show(fresh);
    }
  } finally {
    sessionStorage.setItem(`moves ${state.job}`, JSON.stringify(moves));
    byId("undo").disabled = !moves.length;
    busy = false;
  }
}

/** With no class, it is a skip. */
function answer(chosen) {
  if (!state?.question || unread) return;
  const move = { key: state.question.key, label: chosen?.label ?? null };
  send("answer", move, () => {
    moves.push(move);
    byId("saved").textContent = chosen ? `Saved “${chosen.name}” to ${state.file}.` : "Skipped.";
  });
}

function undo() {
  if (!moves.length || unread) return;
  send("undo", moves.at(-1), () => {
    moves.pop();
    byId("saved").textContent = "Undone. Here it is again.";
  });
}

/** Keep the counts fresh. The question stays, or a key could answer one that was not read. */
async function poll() {
  const before = moveCount;
  try {
    const fresh = await ask("state");
    if (state && fresh.job !== state.job) {
      throw new Error("This page is from other data than is being labelled now. Reload it.");
    }
    if (isCutOff) byId("problem").textContent = "";
    isCutOff = false;
    if (!state) byId("saved").textContent = `Answers go to ${fresh.file}.`;
    if (!busy && before === moveCount) show({ ...fresh, question: state?.question ?? fresh.question });
  } catch (error) {
    byId("problem").textContent = error.message;
    isCutOff = true;
  }
  setTimeout(poll, state?.ready ? POLL_MILLISECONDS : POLL_MILLISECONDS / 5);
}

// Showing the state

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function cell(pieces) {
  const text = element("div");
  for (const [piece, differs] of pieces) text.append(differs ? element("mark", piece) : piece);
  text.dir = "auto";
  return element("td", text);
}

function questionTable({ fields }, sides) {
  const hasNames = fields.some(([name]) => name);
  const corner = Object.assign(element("th"), { className: "name" });
  const headings = sides.map((side) => Object.assign(element("th", side), { scope: "col" }));
  const rows = fields.map(([name, texts]) => {
    const heading = Object.assign(element("th", name), { scope: "row" });
    return element("tr", ...(hasNames ? [heading] : []), ...texts.map(cell));
  });
  const head = element("thead", element("tr", ...(hasNames ? [corner] : []), ...headings));
  return element("table", head, element("tbody", ...rows));
}

function classButton(each) {
  const button = element("button", each.name, " ", element("kbd", each.key));
  button.className = "primary";
  button.addEventListener("click", () => answer(each));
  return button;
}

/** The buttons are not disabled outright, since they would lose the keyboard's focus. */
function giveTimeToRead() {
  const buttons = [...byId("classes").children, byId("skip"), byId("undo")];
  const setWaiting = (isWaiting) => buttons.forEach((button) => button.setAttribute("aria-disabled", isWaiting));
  clearTimeout(unread);
  setWaiting(true);
  unread = setTimeout(() => {
    unread = null;
    setWaiting(false);
  }, READING_MILLISECONDS);
}

function show(fresh) {
  const earlier = state;
  state = fresh;
  if (!earlier) {
    byId("title").textContent = state.title;
    byId("classes").replaceChildren(...state.classes.map(classButton));
    byId("controls").classList.toggle("many", state.classes.length > MOST_FLOATING_CLASSES);
    moves = JSON.parse(sessionStorage.getItem(`moves ${state.job}`) ?? "[]");
  }
  if (!state.question) {
    const words = state.ready ? "There is nothing more to ask. Press Finish." : "Choosing the first question…";
    byId("question").replaceChildren(words);
  } else if (state.question !== earlier?.question) {
    byId("question").replaceChildren(questionTable(state.question, state.sides));
    scrollTo(0, 0);
    if (earlier?.question) giveTimeToRead();
  }
  for (const button of [...byId("classes").children, byId("skip")]) button.disabled = !state.question;
  byId("undo").disabled = !moves.length;

  const total = state.classes.reduce((sum, each) => sum + each.count, 0);
  const counts = state.classes.map((each) => `${each.name}: ${each.count}`).join("; ");
  byId("counts").textContent = `Answers: ${total} (${counts}). Skipped: ${state.skipped}.`;
  byId("outcome").textContent = state.result;
  byId("trend").textContent = state.trend;
  byId("settled").hidden = !state.settled;
  const commands = state.next.join("\n");
  if (byId("next").textContent !== commands) byId("next").textContent = commands;
}

function finishOrGoOn() {
  const isEnding = byId("ending").hidden;
  byId("ending").hidden = !isEnding;
  byId("asking").hidden = isEnding;
  byId(isEnding ? "ending-title" : "finish").focus();
}

// Keys and buttons

document.addEventListener("keydown", (event) => {
  // A key that is held down must not answer questions that nobody has read. Enter would press
  // the button that has the focus over and over.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !state) return;
  const key = event.key.toLowerCase();
  const chosen = state.classes.find((each) => each.key === key);
  if (key === "f") finishOrGoOn();
  else if (byId("asking").hidden) return;
  else if (chosen) answer(chosen);
  else if (key === "s") answer(null);
  else if (key === "u") undo();
  else return;
  event.preventDefault();
});
byId("skip").addEventListener("click", () => answer(null));
byId("undo").addEventListener("click", undo);
byId("finish").addEventListener("click", finishOrGoOn);
byId("go-on").addEventListener("click", finishOrGoOn);
poll();
