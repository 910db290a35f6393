"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const KEYS = "123456789";
const search = byId("search");
// The work is a list of steps, each an image's number and its label. A skipped image has an empty one.
let steps = [];
let shown = [];

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("forgetful").hidden = false;
  }
}

function load() {
  withStorage((storage) => (steps = JSON.parse(storage.getItem(data.store)) ?? []));
  draw();
}

function change(newSteps) {
  steps = newSteps;
  withStorage((storage) => storage.setItem(data.store, JSON.stringify(steps)));
  search.value = "";
  draw();
}

function current() {
  const seen = new Map(steps);
  return data.rows.findIndex((_, image) => !seen.has(image));
}

function answer(label) {
  if (current() >= 0) change([...steps, [current(), label]]);
}

const undo = () => change(steps.slice(0, -1));

function draw() {
  const image = current();
  const labelled = steps.filter(([, label]) => label).length;
  const skipped = steps.length - labelled;
  byId("count").textContent = `${labelled} of ${data.rows.length} labelled` + (skipped ? `, ${skipped} skipped` : "");
  Object.assign(byId("progress"), { max: data.rows.length, value: steps.length });
  byId("question").hidden = byId("none").disabled = byId("skip").disabled = image < 0;
  byId("done").hidden = image >= 0;
  byId("again").hidden = image >= 0 || !skipped;
  byId("undo").disabled = !steps.length;
  if (image < 0) return;
  byId("picture").src = `data:image/jpeg;base64,${data.pictures[image]}`;
  byId("path").textContent = data.rows[image][0];
  drawClasses();
}

function drawClasses() {
  const typed = search.value.trim().toLowerCase();
  const rank = ({ name }) => (name.toLowerCase() === typed ? 0 : name.toLowerCase().startsWith(typed) ? 1 : 2);
  shown = data.classes.filter(({ name }) => name.toLowerCase().includes(typed)).sort((a, b) => rank(a) - rank(b));
  byId("classes").replaceChildren(
    ...shown.map(({ name, cell }, at) => {
      const button = document.createElement("button");
      const key = typed ? ["Enter"][at] : KEYS[at];
      if (key) button.append(Object.assign(document.createElement("kbd"), { textContent: key }));
      button.append(Object.assign(document.createElement("span"), { textContent: name }));
      button.onclick = () => answer(cell);
      return button;
    }),
  );
}

function save() {
  const labels = new Map(steps);
  const rows = data.rows.map(([path, , ...rest], image) => [path, labels.get(image) ?? "", ...rest]);
  const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const text = [data.header, ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
  const mark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : ""; // Without it, Excel reads another encoding.
  const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: data.table }).click();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const typing = event.target === search && search.value !== "";
  const actions = typing
    ? { Enter: () => shown.length && answer(shown[0].cell) }
    : {
        0: () => answer(data.noClass),
        ArrowRight: () => answer(""),
        ArrowLeft: undo,
        ...Object.fromEntries(shown.slice(0, KEYS.length).map(({ cell }, at) => [KEYS[at], () => answer(cell)])),
      };
  // In the search box a digit may begin a class's name.
  if (Object.hasOwn(actions, event.key) && !(event.target === search && /^\d$/.test(event.key))) {
    event.preventDefault();
    if (event.repeat) return;
    actions[event.key]();
    search.blur();
  } else if (/^\S$/u.test(event.key)) {
    search.focus();
  }
}

search.hidden = data.classes.length <= KEYS.length;
search.oninput = drawClasses;
byId("none").onclick = () => answer(data.noClass);
byId("skip").onclick = () => answer("");
byId("undo").onclick = undo;
byId("again").onclick = () => change(steps.filter(([, label]) => label));
byId("save").onclick = save;
addEventListener("keydown", onKey);
addEventListener("storage", load); // Another tab of this page has changed the work.
load();
