// Sends a photo to TF Serving's REST API, and fills a basket with what comes back.
"use strict";

const model = new URLSearchParams(location.search).get("model") ?? document.documentElement.dataset.model;
const address = `v1/models/${encodeURIComponent(model)}`;
const READ_BY_A_SERVER = ["image/jpeg", "image/png", "image/webp", "image/bmp"];
const CHOICES = 3;
const THUMBNAIL = 88;
const basket = new Map();
const byId = (id) => document.getElementById(id);
let latest = 0;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const response = await fetch(address + path, body && { method: "POST", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// A file goes as it is, unless only the browser can read it.
async function base64(file, picture) {
  if (!READ_BY_A_SERVER.includes(file.type)) {
    const canvas = element("canvas", { width: picture.naturalWidth, height: picture.naturalHeight });
    canvas.getContext("2d").drawImage(picture, 0, 0);
    file = await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.95));
  }
  const reader = new FileReader();
  await new Promise((done) => Object.assign(reader, { onloadend: done }).readAsDataURL(file));
  return reader.result.split(",")[1];
}

// Each item is a usual answer, with its box as shares of the photo. Without a finder that is all of it.
async function itemsOf(b64) {
  const signatures = (await call("/metadata")).metadata.signature_def.signature_def;
  const signature_name = "serve_scene" in signatures ? "serve_scene" : "serving_default";
  const [found] = (await call(":predict", { signature_name, instances: [{ b64 }] })).predictions;
  if (!found.valid) throw new Error("The server cannot read that file.");
  if (!found.labels) throw new Error("This model gives numbers, and names nothing.");
  if (!found.boxes) return { items: [{ ...found, box: [0, 0, 1, 1] }] };
  const items = found.boxes.slice(0, found.items).map((box, row) => ({
    ...Object.fromEntries(Object.entries(found).map(([key, values]) => [key, values[row]])),
    box: box.map((edge, side) => edge / found.size[side % 2]),
  }));
  return { items, truncated: found.truncated };
}

function put(label, change, details) {
  const line = basket.get(label) ?? { count: 0 };
  basket.set(label, { count: line.count + change, details: details ?? line.details });
  if (basket.get(label).count < 1) basket.delete(label);
  const lines = [...basket].map(([name, { count, details }]) => {
    const known = Object.entries(JSON.parse(details || "{}")).filter(([, text]) => text);
    const small = element("small", {}, known.map(([key, text]) => `${key}: ${text}`).join(", "));
    const less = element("button", { onclick: () => put(name, -1), ariaLabel: `One ${name} less` }, "−");
    return element("li", {}, element("div", {}, `${count} × ${name}`, small), less);
  });
  byId("basket").replaceChildren(...lines);
  byId("total").textContent = [...basket.values()].reduce((sum, { count }) => sum + count, 0);
}

function thumbnail([left, top, right, bottom], picture) {
  const [width, height] = [picture.naturalWidth, picture.naturalHeight];
  const source = [left * width, top * height, (right - left) * width, (bottom - top) * height];
  const [across, down] = source.slice(2).map((side) => (side * THUMBNAIL) / Math.max(...source.slice(2)));
  const canvas = element("canvas", { width: THUMBNAIL, height: THUMBNAIL });
  const corner = [(THUMBNAIL - across) / 2, (THUMBNAIL - down) / 2];
  canvas.getContext("2d").drawImage(picture, ...source, ...corner, across, down);
  return canvas;
}

function show(item, number, picture) {
  const [left, top, right, bottom] = item.box.map((edge) => 100 * edge);
  const box = element("div", {}, element("span", {}, number));
  const place = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(place)) box.style[side] = `${share}%`;
  byId("boxes").append(box);
  // A classifier, or an earlier export of a catalogue, only ranks its labels.
  const choices = (item.choices ?? item.labels.slice(0, CHOICES)).filter(Boolean);
  const settle = (row) => {
    box.className = row === undefined ? "dropped" : "taken";
    if (row !== undefined) put(choices[row], 1, (item.choice_details ?? item.details)?.[row]);
  };
  if (item.accept) return settle(0);
  if (item.decision === "retake") return settle();
  const question = element("li", {}, thumbnail(item.box, picture));
  const button = (text, row) => {
    const onclick = () => {
      settle(row);
      question.remove();
      byId("questions").hidden = !byId("unsure").children.length;
    };
    return element("button", { onclick }, text);
  };
  const title = element("small", {}, `Item ${number}`);
  question.append(element("div", {}, title, ...choices.map(button), button("None of these")));
  byId("unsure").append(question);
}

async function read(file) {
  if (!file) return;
  const [turn, picture] = [++latest, byId("photo")];
  byId("boxes").replaceChildren();
  byId("unsure").replaceChildren();
  byId("status").textContent = "Looking for products. A full shelf takes a while.";
  try {
    URL.revokeObjectURL(picture.src);
    picture.src = URL.createObjectURL(file);
    byId("scene").hidden = byId("questions").hidden = true;
    await picture.decode().catch(() => Promise.reject(new Error("That file is not a photo.")));
    byId("scene").hidden = false;
    const { items, truncated } = await itemsOf(await base64(file, picture));
    if (turn !== latest) return;
    items.forEach((item, row) => show(item, row + 1, picture));
    const unsure = byId("unsure").children.length;
    byId("questions").hidden = !unsure;
    const unknown = items.filter((item) => item.decision === "retake").length;
    byId("status").textContent = items.length === unknown
      ? "No product was found. Try again from nearer."
      : `Found ${items.length}: ${items.length - unsure - unknown} in the basket, and ${unsure} for you to choose.` +
        (unknown ? ` Photograph the ${unknown} in dotted boxes again.` : "") +
        (truncated ? " There are more, so photograph a part of it." : "");
  } catch (error) {
    if (turn === latest) byId("status").textContent = error.message;
  }
}

byId("file").onchange = ({ target }) => {
  read(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  read(event.dataTransfer.files[0]);
};
