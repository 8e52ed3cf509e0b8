// Choosing a view. The URL names the view, so a reload or a link keeps it.

import { byId, placeAfter } from "./dom.js";

const tabs = [...byId("tabs").children];
const viewOf = (tab) => tab.getAttribute("aria-controls");

export function startTabs() {
  tabs.forEach((tab, index) => {
    tab.addEventListener("click", () => choose(tab));
    tab.addEventListener("keydown", (event) => {
      const place = placeAfter(event.key, index, tabs.length);
      if (place === undefined || event.altKey) return;
      event.preventDefault();
      choose(tabs.at(place % tabs.length));
    });
  });
  addEventListener("hashchange", show);
  show();
}

function choose(tab) {
  history.replaceState(null, "", `#/${viewOf(tab)}`);
  show();
  tab.focus();
}

function show() {
  const chosen = tabs.find((tab) => location.hash === `#/${viewOf(tab)}`) ?? tabs[0];
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(viewOf(tab)).hidden = tab !== chosen;
  }
}
