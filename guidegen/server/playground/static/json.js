// JSON in which a long integer keeps its digits, where the browser can do that.

export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** With a space after each comma and colon. */
export const onOneLine = (value) =>
  JSON.stringify(value, null, 1).replaceAll(",\n", ", \n").replace(/\n */g, "");

export const isContainer = (value) =>
  typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** The line that an error of `parse` points at, if the browser's wording tells it. */
export function lineOf(error) {
  return Number(error.message.match(/\bline (\d+)/)?.[1]) || null;
}
