// A box for each of a template's variables.

import { Problem } from "./api.js";
import { element } from "./dom.js";
import { parse } from "./json.js";

export class Inputs {
  #root;
  #onEdit;
  #names = { inputs: [], required: [] };
  /** `{ text, isJson }` by name. An entry stays when its variable is edited out of the template. */
  entries = new Map();

  constructor(root, onEdit) {
    this.#root = root;
    this.#onEdit = onEdit;
  }

  load(entries, names) {
    this.entries = new Map(structuredClone(entries));
    this.#build(names);
  }

  /** Show the boxes for a template's `names`. Unchanged boxes are kept, and so is the focus. */
  show(names) {
    const shape = ({ inputs, required }) => JSON.stringify([inputs, required]);
    if (shape(names) !== shape(this.#names)) this.#build(names);
  }

  /** Return the inputs for a run. An empty box is left out, unless its input is required. */
  values() {
    const { inputs, required } = this.#names;
    const given = inputs.filter((name) => this.entries.get(name).text || required.includes(name));
    return Object.fromEntries(given.map((name) => [name, valueOf(name, this.entries.get(name))]));
  }

  #build(names) {
    this.#names = names;
    const optional = names.inputs.filter((name) => !names.required.includes(name));
    this.#root.replaceChildren(...[...names.required, ...optional].map((name) => this.#box(name)));
  }

  #box(name) {
    if (!this.entries.has(name)) this.entries.set(name, { text: "", isJson: false });
    const entry = this.entries.get(name);
    const area = Object.assign(element("textarea"), {
      id: `input-${name}`,
      rows: 1,
      value: entry.text,
    });
    area.placeholder = this.#names.required.includes(name) ? "" : "optional";
    const asJson = Object.assign(element("input"), { type: "checkbox", checked: entry.isJson });
    asJson.ariaLabel = `Read ${name} as JSON`;
    const label = Object.assign(element("label", "name", name), { htmlFor: area.id });
    const box = element("div", "input", label, area, element("label", "as-json", asJson, "JSON"));
    box.addEventListener("input", () => {
      Object.assign(entry, { text: area.value, isJson: asJson.checked });
      this.#onEdit();
    });
    return box;
  }
}

function valueOf(name, { text, isJson }) {
  try {
    return isJson ? parse(text) : text;
  } catch (error) {
    throw new Problem({ message: `The input "${name}" is not JSON: ${error.message}` });
  }
}
