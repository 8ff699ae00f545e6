"use strict";
const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
const drawings = [...canvas.querySelectorAll("svg")];  // folded, then perhaps unfolded
const panels = [...document.querySelectorAll("section[data-like]")];  // step n is panels[n - 1]
const READABLE_SCALE = 0.7;

let unfolded = false;
let chosen = 0;  // a step's number, or 0 for the summary
let matches = [];
const view = { x: 0, y: 0, scale: 1 };

const drawing = () => drawings[unfolded ? 1 : 0];
const numberOf = (box) => Number(box.id.split("-")[1]);

// While repeats are folded, a step is drawn as its like in the first block.
function boxOf(step) {
  return byId(unfolded ? `unfolded-${step}` : `folded-${panels[step - 1].dataset.like}`);
}

// ---- Pan and zoom

function move(change) {
  Object.assign(view, change);
  drawing().style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, 0.005), 4);
  const grown = scale / view.scale;
  move({ x: x - (x - view.x) * grown, y: y - (y - view.y) * grown, scale });
}

// A drawing that would have to be smaller than `least` is shown from its top.
function fit(least = 0) {
  const margin = 12;
  const { clientWidth: width, clientHeight: height } = drawing();
  const whole = Math.min((canvas.clientWidth - 2 * margin) / width,
                         (canvas.clientHeight - 2 * margin) / height, 1.2);
  const scale = Math.max(whole, least);
  move({ x: (canvas.clientWidth - width * scale) / 2,
         y: Math.max((canvas.clientHeight - height * scale) / 2, margin), scale });
}

function reveal(box) {
  const frame = canvas.getBoundingClientRect();
  const at = box.getBoundingClientRect();
  const shift = (low, high) => at[low] >= frame[low] && at[high] <= frame[high] ? 0
      : (frame[low] + frame[high] - at[low] - at[high]) / 2;
  move({ x: view.x + shift("left", "right"), y: view.y + shift("top", "bottom") });
}

let drag = null;
canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  drag = { x: event.clientX, y: event.clientY, from: { ...view }, target: event.target };
});
addEventListener("pointermove", (event) => {
  if (!drag) return;
  const dx = event.clientX - drag.x;
  const dy = event.clientY - drag.y;
  drag.moved ||= Math.hypot(dx, dy) > 4;
  if (drag.moved) move({ x: drag.from.x + dx, y: drag.from.y + dy });
});
addEventListener("pointerup", () => {
  const box = drag && !drag.moved && drag.target.closest(".step");
  drag = null;
  if (box) choose(numberOf(box));
});
addEventListener("pointercancel", () => { drag = null; });
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const frame = canvas.getBoundingClientRect();
  const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
  zoom(Math.exp(-pixels / 500), event.clientX - frame.left, event.clientY - frame.top);
}, { passive: false });
// Focusing a box scrolls the canvas, which would then no longer be where `view` says.
canvas.addEventListener("focusin", (event) => {
  canvas.scrollTo(0, 0);
  if (!drag && event.target.matches(".step")) reveal(event.target);
});

// ---- The side panel

function mark(name, steps) {
  for (const box of canvas.querySelectorAll(`.${name}`)) box.classList.remove(name);
  for (const step of steps) boxOf(step).classList.add(name);
}

function choose(step) {
  chosen = panels[step - 1] ? step : 0;
  byId("overview").hidden = chosen !== 0;
  panels.forEach((panel, index) => { panel.hidden = index + 1 !== chosen; });
  const code = chosen && byId(`code-${panels[chosen - 1].dataset.code}`);
  byId("code").hidden = !code;
  if (code) byId("code").lastElementChild.replaceChildren(code.content.cloneNode(true));
  byId("side").scrollTo(0, 0);
  mark("chosen", chosen ? [chosen] : []);
  if (chosen) reveal(boxOf(chosen));
  history.replaceState(null, "", chosen ? `#step-${chosen}` : "#");
}

const followLink = () => choose(Number(location.hash.replace("#step-", "")));

// ---- Search

const texts = panels.map((panel) => [...panel.querySelectorAll("h2, p, pre, td")]
    .map((part) => part.textContent).join("\n").toLowerCase());

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = texts.flatMap((text, index) =>
      words.length > 0 && words.every((word) => text.includes(word)) ? [index + 1] : []);
  mark("match", matches);
  byId("found").value = words.length === 0 ? ""
      : matches.length === 0 ? "no step"
      : `${matches.length} ${matches.length === 1 ? "step" : "steps"}; Enter shows the next`;
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || matches.length === 0) return;
  choose(matches.find((step) => step > chosen) ?? matches[0]);
});

// ---- Start

function showDrawing() {
  drawings.forEach((each) => each.toggleAttribute("hidden", each !== drawing()));
  byId("unfold").textContent = unfolded ? "Fold" : "Unfold";
  fit(READABLE_SCALE);
  if (panels.length > 0) reveal(boxOf(1));
  search();
}

// Graphviz's titles are its own names for the nodes, and would show as tooltips.
for (const title of canvas.querySelectorAll("title")) title.remove();
for (const box of canvas.querySelectorAll(".step")) {
  box.setAttribute("tabindex", "0");
  box.setAttribute("role", "button");
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" || event.key === " ") choose(numberOf(box));
  });
}
byId("summary").addEventListener("click", () => choose(0));
byId("zoom-in").addEventListener("click", () => zoom(1.3));
byId("zoom-out").addEventListener("click", () => zoom(1 / 1.3));
byId("fit").addEventListener("click", () => fit());
byId("unfold").hidden = drawings.length < 2;
byId("unfold").addEventListener("click", () => {
  unfolded = !unfolded;
  showDrawing();
  choose(chosen);
});
addEventListener("hashchange", followLink);
showDrawing();
followLink();
