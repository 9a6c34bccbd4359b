"use strict";
const part = (id) => document.getElementById(id);
let model = null;

async function ask(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (part("key").value) headers.Authorization = `Bearer ${part("key").value}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  const answer = await response.json();
  if (response.status === 401) {
    part("key-field").hidden = false;
    throw new Error("This server needs its key.");
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function describe() {
  model = await ask("info");
  const { id2label } = Object.values(model.model_type)[0];
  const ranks = Object.keys(id2label).length <= 2 && model.task !== "tagging";
  part("about").textContent = `${model.model_id}: ${model.task}`;
  part("second-field").hidden = model.single_text;
  part("rank").hidden = model.single_text || !ranks;
  if (model.single_text) part("first-name").textContent = "Text";
}

async function predict() {
  const [first, second] = [part("first").value, part("second").value];
  const answer = await ask("predict", { inputs: model.single_text ? first : [first, second] });
  return answer.map(({ word, label, score }) => [word ? `${word}: ${label}` : label, score]);
}

async function rank() {
  const texts = part("second").value.split("\n").filter((line) => line.trim());
  const answer = await ask("rerank", { query: part("first").value, texts });
  return answer.map(({ index, score }) => [texts[index], score]);
}

async function show(rowsOf) {
  part("problem").textContent = "";
  part("results").replaceChildren();
  try {
    if (!model) await describe();
    const rows = await rowsOf();
    part("results").replaceChildren();
    for (const [text, score] of rows) {
      const row = part("results").insertRow();
      row.insertCell().textContent = text;
      row.insertCell().textContent = score.toFixed(4);
    }
  } catch (error) {
    part("problem").textContent = error.message;
  }
}

part("predict").onclick = () => show(predict);
part("rank").onclick = () => show(rank);
show(() => []);
