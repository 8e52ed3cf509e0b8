// How much work a run has done, and how fast.

import { element } from "./dom.js";

const ratio = (count, per, digits) => (per ? (count / per).toFixed(digits) : "–");

/** Show a run's speed in `list`. `usage` is null until the run has reported some. */
export function showUsage(list, usage) {
  const tokens = usage?.generated_tokens ?? usage?.completion_tokens;
  const figures = {
    "tokens a second": ratio(tokens, usage?.seconds, 1),
    "tokens a pass": ratio(tokens, usage?.forward_passes, 2),
  };
  list.classList.toggle("idle", !usage);
  list.replaceChildren(
    ...Object.entries(figures).map(([name, figure]) =>
      element("div", "", element("dt", "", name), element("dd", "", figure)),
    ),
  );
}
