// What outlasts a reload. A browser may refuse storage, and the page works without it.

function shelf(name) {
  return {
    get(key) {
      try {
        return JSON.parse(window[name].getItem(`guidegen.${key}`));
      } catch {
        return null;
      }
    },
    set(key, value) {
      try {
        window[name].setItem(`guidegen.${key}`, JSON.stringify(value));
      } catch {
        // It is full, or forbidden.
      }
    },
  };
}

export const forGood = shelf("localStorage");
export const forThisTab = shelf("sessionStorage");
