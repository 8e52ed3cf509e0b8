// The Program view: edit a template, fill in its inputs, and watch it run.

import { inspectTokensIn } from "./alternatives.js";
import { request, stream } from "./api.js";
import { byId, element } from "./dom.js";
import { Editor } from "./editor.js";
import { Inputs } from "./inputs.js";
import { Job } from "./job.js";
import { onOneLine } from "./json.js";
import { INPUTS, starterFor } from "./samples.js";
import { forGood } from "./storage.js";
import { templatePieces } from "./syntax.js";
import { Transcript } from "./transcript.js";

const PAUSE = 300; // milliseconds without a key before the template is checked

const picker = byId("templates");
const editor = new Editor(byId("template"), "Template text", templatePieces, edited);
const inputs = new Inputs(byId("inputs"), save);
const job = new Job("program", () => job.run(run));
const templates = new Map();
let checking = new AbortController();
let timer;

export function startProgram(model, bundled) {
  for (const entry of [starterFor(model), ...bundled]) {
    templates.set(entry.name, entry);
    picker.add(Object.assign(new Option(entry.name), { title: entry.description }));
  }
  if (templates.has(forGood.get("template"))) picker.value = forGood.get("template");
  picker.addEventListener("change", () => open());
  byId("restore").addEventListener("click", () => {
    open({ template: templates.get(picker.value).template, inputs: [...inputs.entries] });
    picker.focus();
  });
  inspectTokensIn(byId("output"), "Output");
  open();
}

/** Open the chosen template. Each keeps its own edits, so choosing another loses nothing. */
function open(edits = forGood.get(`edits.${picker.value}`)) {
  const entry = templates.get(picker.value);
  editor.text = edits?.template ?? entry.template;
  inputs.load(edits?.inputs ?? Object.entries(INPUTS[entry.name] ?? {}), entry);
  job.reset();
  byId("output").replaceChildren();
  showCaptures([]);
  save();
  check();
}

function save() {
  const isEdited = editor.text !== templates.get(picker.value).template;
  const template = isEdited ? editor.text : null;
  forGood.set("template", picker.value);
  forGood.set(`edits.${picker.value}`, { template, inputs: [...inputs.entries] });
  byId("restore").hidden = !isEdited;
}

function edited() {
  save();
  forgetCheck();
  timer = setTimeout(check, PAUSE);
}

function forgetCheck() {
  clearTimeout(timer);
  checking.abort();
}

async function check() {
  forgetCheck();
  const { signal } = (checking = new AbortController());
  try {
    inputs.show(await request("v1/programs/check", { template: editor.text }, signal));
    editor.showFault(null);
  } catch (error) {
    if (!signal.aborted) editor.showFault(error);
  }
}

async function run(signal) {
  const transcript = new Transcript(byId("output"));
  const captures = new Map();
  showCaptures(captures);
  byId("program-result").scrollIntoView({ block: "nearest" });
  await check(); // The last edit may have brought a variable back, with its value.
  const body = { template: editor.text, inputs: inputs.values(), logprobs: 5 };
  try {
    for await (const event of stream("v1/programs/run", body, signal)) {
      job.count(event.usage);
      if (event.type === "result") return finish(event);
      transcript.add(event);
      const [{ index, finish_reason, value = null }] = event.choices;
      if (event.name && index === 0 && finish_reason) showCaptures(captures.set(event.name, value));
    }
  } catch (error) {
    if (error.line && body.template === editor.text) editor.showFault(error);
    throw error;
  }
}

function finish({ values, generations }) {
  showCaptures(Object.entries(values));
  const cut = generations.find(({ choices }) => choices[0].finish_reason === "length");
  if (cut) return `Done, but ${cut.name ?? "a call"} met its token limit`;
}

function showCaptures(pairs) {
  const rows = [...pairs].map(([name, value]) => {
    const isText = typeof value === "string" && value !== "";
    const shown = isText ? value : onOneLine(value);
    return element(
      "div",
      "",
      element("dt", "name", name),
      element("dd", isText ? "" : "literal", shown),
    );
  });
  byId("captures").replaceChildren(...rows);
}
