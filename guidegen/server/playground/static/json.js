// JSON helpers. Integers too long for a double keep their digits, if the browser supports that.

export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** Return `value` as JSON on one line, with a space after each comma and colon. */
export const onOneLine = (value) =>
  JSON.stringify(value, null, 1).replaceAll(",\n", ", \n").replace(/\n */g, "");

export const isContainer = (value) =>
  typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** Return the line that an error of `parse` names, or null if the browser's message has none. */
export function lineOf(error) {
  return Number(error.message.match(/\bline (\d+)/)?.[1]) || null;
}
