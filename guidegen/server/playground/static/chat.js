// The Chat view: a conversation, with its speed and its drafted tokens.

import { inspectTokensIn } from "./alternatives.js";
import { stream } from "./api.js";
import { byId, element, following } from "./dom.js";
import { Job } from "./job.js";
import { Answer, chatTokens } from "./tokens.js";

const box = byId("messages");
const composer = byId("message");
const job = new Job("chat", send);
/** The conversation. Each entry has a user's `text`, its `answer`, and the `node` for both. */
const exchanges = [];

export function startChat({ can_chat }) {
  if (!can_chat) {
    box.dataset.empty = "This model has no chat template. Serve a chat model to use this view.";
    composer.disabled = byId("chat-run").disabled = true;
  }
  composer.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  });
  byId("regenerate").addEventListener("click", () => ask(takeLast().text));
  byId("clear").addEventListener("click", clear);
  for (const output of byId("chat").querySelectorAll("output")) {
    const slider = byId(output.htmlFor.value);
    const show = () => (output.value = slider.valueAsNumber.toFixed(2));
    slider.addEventListener("input", show);
    show();
  }
  inspectTokensIn(box, "Conversation");
  job.reset();
}

function send() {
  if (job.isRunning || !composer.value.trim()) return;
  ask(composer.value);
  composer.value = "";
}

function clear() {
  job.reset();
  while (exchanges.length) takeLast();
  composer.focus();
  showButtons();
}

function takeLast() {
  const last = exchanges.pop();
  last.node.remove();
  return last;
}

function showButtons() {
  byId("regenerate").disabled = byId("clear").disabled = !exchanges.length;
}

function ask(text) {
  // A message that was refused, or stopped before any answer, is not sent again.
  const messages = exchanges
    .filter(({ answer }) => answer.text)
    .flatMap(({ text, answer }) => [
      { role: "user", content: text },
      { role: "assistant", content: answer.text },
    ]);
  const answer = new Answer();
  const node = element(
    "div",
    "exchange",
    element("p", "text user", text),
    element("p", "text assistant", answer.node),
  );
  exchanges.push({ text, answer, node });
  box.append(node);
  box.scrollTop = box.scrollHeight;
  showButtons();
  job.run((signal) => receive([...messages, { role: "user", content: text }], answer, signal));
}

async function receive(messages, answer, signal) {
  const body = {
    messages,
    temperature: byId("temperature").valueAsNumber,
    top_p: byId("top-p").valueAsNumber,
    draft: byId("drafting").checked,
    logprobs: true,
    top_logprobs: 5,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
  let remark;
  for await (const { choices, usage } of stream("v1/chat/completions", body, signal)) {
    if (usage) job.count(usage);
    for (const { delta, logprobs, finish_reason } of choices) {
      const { content: text, reasoning_content: thinking } = delta;
      following(box, () => answer.add({ text, thinking, tokens: chatTokens(logprobs) }));
      if (finish_reason === "length") remark = "Cut short at the token limit";
    }
  }
  return remark;
}
