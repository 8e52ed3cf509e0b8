// The API key, and the dialog that asks for it.

import { byId } from "./dom.js";
import { forThisTab } from "./storage.js";

let key = forThisTab.get("key");
let asking = null;

export const authorization = () => (key ? { Authorization: `Bearer ${key}` } : {});

/** Ask for the key, and resolve to whether one was given. Concurrent calls share one dialog. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key").value = dialog.returnValue = "";
    byId("key-error").textContent = key ? "The server refused that key." : "";
    dialog.onclose = () => {
      const isGiven = dialog.returnValue === "given";
      if (isGiven) forThisTab.set("key", (key = byId("key").value.trim()));
      asking = null;
      resolve(isGiven);
    };
    dialog.showModal();
  });
  return asking;
}
