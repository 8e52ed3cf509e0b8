// Values that are kept across reloads. A browser may refuse storage, and the page works without it.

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
        // The storage is full, or the browser forbids it.
      }
    },
  };
}

export const forGood = shelf("localStorage");
export const forThisTab = shelf("sessionStorage");
