// The Extract view: a schema and a text, and the record that the model reads from the text.

import { Problem, stream } from "./api.js";
import { byId } from "./dom.js";
import { Editor } from "./editor.js";
import { Job } from "./job.js";
import { lineOf, parse } from "./json.js";
import { Record } from "./record.js";
import { EXTRACTION } from "./samples.js";
import { forGood } from "./storage.js";
import { jsonPieces } from "./syntax.js";

const editor = new Editor(byId("schema"), "Schema", jsonPieces, edited);
const text = byId("text");
const job = new Job("extract", () => job.run(run));

export function startExtract() {
  const saved = forGood.get("extraction") ?? EXTRACTION;
  editor.text = saved.schema;
  text.value = saved.text;
  text.addEventListener("input", edited);
  job.reset();
}

function edited() {
  forGood.set("extraction", { schema: editor.text, text: text.value });
  editor.showFault(null);
}

function schema() {
  try {
    return parse(editor.text);
  } catch (error) {
    const problem = new Problem({
      message: `The schema is not JSON: ${error.message}`,
      line: lineOf(error),
    });
    editor.showFault(problem);
    throw problem;
  }
}

async function run(signal) {
  const record = new Record(byId("record"), byId("source"), text.value);
  const body = { schema: schema(), text: text.value };
  byId("extract-result").scrollIntoView({ block: "nearest" });
  for await (const event of stream("v1/extract", body, signal)) {
    job.count(event.usage);
    record.update(event);
    if (event.finish_reason === "length") return "Cut short at the token limit";
  }
}
