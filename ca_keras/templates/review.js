// Turns a person's answers into a manifest for `catalog add`.
"use strict";

const save = document.getElementById("save");
const enrolled = new Set([...document.querySelectorAll("#labels option")].map((option) => option.value));
const spellings = new Map([...enrolled].map((label) => [label.toLowerCase(), label]));
const marked = new Set([...document.querySelectorAll("[data-marked]")].map((option) => option.value));
const clicked = new WeakMap();
let isSaved = true;

function labelOf(question) {
  const typed = question.querySelector("[list]").value.trim();
  const label = enrolled.has(typed) ? typed : (spellings.get(typed.toLowerCase()) ?? typed);
  return label || question.querySelector("[type=radio]:checked")?.value;
}

// Each confirmed photo's label by its path. Single photos come last, and so outrank their groups.
function answers() {
  const found = new Map();
  for (const question of document.querySelectorAll("fieldset")) {
    const ticked = [...question.querySelectorAll("[type=checkbox]:checked")].map((box) => box.value);
    const label = labelOf(question);
    for (const path of question.dataset.path ? [question.dataset.path] : ticked) {
      if (label) found.set(path, label);
    }
  }
  return found;
}

function changed() {
  const found = answers();
  const added = [...new Set(found.values())].filter((label) => !enrolled.has(label));
  const text = `${found.size} photo(s) confirmed.` + (added.length ? ` New products: ${added.join(", ")}.` : "");
  document.getElementById("status").textContent = text;
  isSaved = save.disabled = !found.size;
}

// An apostrophe keeps a spreadsheet from running a cell or dropping its zeros. Our reader removes it.
function cell(text) {
  const mark = marked.has(text) || /^('*[-=+@]|0\d+$)/.test(text) ? "'" : "";
  return `"${mark}${text.replaceAll('"', '""')}"`;
}

document.onclick = ({ target }) => {
  if (target.type !== "radio") return;
  const question = target.closest("fieldset");
  target.checked = clicked.get(question) !== target;
  clicked.set(question, target.checked && target);
  question.querySelector("[list]").value = "";
  changed();
};
document.oninput = ({ target }) => {
  const question = target.closest("fieldset");
  if (target.list && clicked.get(question)) {
    clicked.get(question).checked = false;
    clicked.delete(question);
  }
  changed();
};
save.onclick = () => {
  const { context, file } = save.dataset;
  const rows = [["path", "label", "context"], ...[...answers()].map((pair) => [...pair, context])];
  const lines = rows.map((row) => row.slice(0, context ? 3 : 2).map(cell).join(",") + "\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: file }).click();
  isSaved = true;
};
window.onbeforeunload = (event) => (isSaved ? undefined : event.preventDefault());
