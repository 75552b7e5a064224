// Shows the chosen unit. Names come from users' files, so they only ever become text nodes.
"use strict";
const runs = JSON.parse(document.getElementById("units").textContent);
const panel = document.getElementById("unit");
const CAPTIONS = { field: "field", receptive: "receptive", gabor: "Gabor", dog: "2 Gaussians" };
const SVG = ["svg", "polyline", "text"];

function make(tag, attributes, ...children) {
  const node = SVG.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function table(name, pairs) {
  const line = ([key, value]) => make("tr", {}, make("th", { scope: "row" }, key), make("td", {}, value ?? "–"));
  return make("table", { class: name }, make("tbody", {}, ...pairs.map(line)));
}

function captioned(caption, content, attributes = {}) {
  return make("figure", attributes, make("figcaption", {}, caption), content);
}

function curve(name, { values, response, drive }, unit) {
  const steps = values[unit], middle = steps.length >> 1;
  const x = step => 4 + (92 * step) / (steps.length - 1);
  const line = (kind, heights, low, high) => make("polyline", {
    class: kind,
    points: heights.flatMap((it, step) => (it === null ? [] : [x(step), 60 - (56 * (it - low)) / (high - low || 1)])),
  });
  const known = drive[unit].filter(it => it !== null);
  const period = name === "phase" ? 360 : 180, degrees = Math.round((steps[middle] * 180) / Math.PI);
  const label = name === "frequency" ? `${steps[middle].toPrecision(2)} cycles/pixel` : `${((degrees % period) + period) % period}°`;
  return captioned(name, make("svg", { viewBox: "0 0 100 74" },
    make("polyline", { class: "axis", points: [4, 60, 96, 60, x(middle), 60, x(middle), 2] }),
    line("drive", drive[unit], Math.min(...known), Math.max(...known)),
    line("response", response[unit], 0, 1),
    make("text", { x: x(middle), y: 71, "text-anchor": "middle" }, label)));
}

function usage(run, used) {
  const column = run.header.indexOf("usage"), rank = 1 + run.rows.filter(row => row[column] > used).length;
  const share = run.points ? `On in ${Number(((100 * used) / run.points).toPrecision(3))}% of the points. ` : "";
  return `${share}By usage, ${rank} of ${run.rows.length}.`;
}

function show(number, unit) {
  const run = runs[number - 1];
  const row = Object.fromEntries(run.header.map((key, column) => [key, run.rows[unit][column]]));
  const place = `--x:${unit % run.columns};--y:${Math.floor(unit / run.columns)}`;
  const pictures = run.pictures.map(kind =>
    captioned(CAPTIONS[kind], make("i", { style: place }), { class: `run${number} ${kind}` }));
  const curves = Object.entries(run.tuning).map(([name, curves]) => curve(name, curves, unit));
  const kind = row.dead ? row.kind ?? "unused" : { gabor: "Gabor", poor: "poor fit" }[row.kind] ?? row.kind;
  panel.replaceChildren(
    make("h3", {}, `Unit ${unit}${kind ? `: ${kind}` : ""}`),
    make("p", {}, `${number}. ${run.name}. ${usage(run, row.usage)}`),
    make("div", { class: "strip" }, ...pictures),
    make("div", { class: "strip" }, ...curves),
    curves.length ? make("p", {}, "Solid: the response, from 0 to 1. Dashed: the drive.") : "",
    run.top.length ? captioned(`Top features, and their ${run.ranked}`, table("top", run.top[unit])) : "",
    captioned(`Its row of ${number}-units.csv`, table("row", Object.entries(row).filter(([key]) => key !== "top_features"))));
  for (const button of document.querySelectorAll(".units [aria-current]")) button.removeAttribute("aria-current");
  for (const button of document.querySelectorAll(`[data-run="${number}"] [data-unit="${unit}"]`)) {
    button.setAttribute("aria-current", "true");
  }
}

function showButton(button) {
  show(Number(button.parentNode.dataset.run), Number(button.dataset.unit));
}

function find(text) {
  const wanted = text.trim().toLowerCase();
  for (const gallery of document.querySelectorAll(".units")) {
    const run = runs[gallery.dataset.run - 1], [kind, dead, named] = ["kind", "dead", "name"].map(key => run.header.indexOf(key));
    for (const button of gallery.children) {
      const unit = button.dataset.unit, row = run.rows[unit];
      const words = [row[dead] ? "dead unused" : row[kind] ?? "", row[named] ?? "", ...(run.top[unit] ?? []).map(([name]) => name)];
      button.hidden = wanted !== "" && unit !== wanted && !words.some(word => word.toLowerCase().includes(wanted));
    }
  }
  const first = document.querySelector(".units button:not([hidden])");
  if (first && wanted) showButton(first);
}

for (const gallery of document.querySelectorAll(".units")) {
  // Focus too, so that the Tab key steps through the units.
  for (const type of ["click", "focusin"]) {
    gallery.addEventListener(type, event => {
      const button = event.target.closest("button");
      if (button) showButton(button);
    });
  }
}
document.getElementById("find").addEventListener("input", event => find(event.target.value));
document.getElementById("receptive")?.addEventListener("change", event => {
  for (const gallery of document.querySelectorAll(".units")) gallery.classList.toggle("receptive", event.target.checked);
});
document.querySelector(".controls").hidden = false;
showButton(document.querySelector(".units button"));
