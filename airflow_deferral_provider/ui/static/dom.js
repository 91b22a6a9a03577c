// Whatever comes from the server becomes a text node, and never markup.

export const find = (selector) => document.querySelector(selector);

export function element(tag, { dataset, ...properties }, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.dataset, dataset);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// A screen reader would repeat a text that is set again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function onClick(selector, handle) {
  document.addEventListener("click", (event) => {
    const button = event.target.closest(selector);
    if (button && button.ariaDisabled !== "true") handle(button);
  });
}

// Replaces only the cells that differ, so that a refresh keeps the focus, the selection and the scroll position.
export function showRows(body, rows) {
  const controlsOf = (row) => [...row.querySelectorAll("a, button, summary")];
  const focused = document.activeElement;
  const focusedRow = focused?.closest("tr");
  const place = focusedRow && controlsOf(focusedRow).indexOf(focused);
  const old = new Map([...body.rows].map((each) => [each.dataset.key, each]));
  const wanted = rows.map((fresh) => {
    const kept = old.get(fresh.dataset.key);
    if (!kept) return fresh;
    [...fresh.cells].forEach((cell, n) => {
      if (kept.cells[n].querySelector("details[open]")) cell.querySelector("details")?.toggleAttribute("open");
      if (!cell.isEqualNode(kept.cells[n])) kept.cells[n].replaceWith(cell);
    });
    return kept;
  });
  for (const each of old.values()) if (!wanted.includes(each)) each.remove();
  wanted.forEach((each, n) => body.rows[n] === each || body.insertBefore(each, body.rows[n] ?? null));
  if (wanted.includes(focusedRow) && document.activeElement !== focused) {
    // If its control is gone, the keyboard must not land on another button.
    const [first, again] = [0, place].map((n) => controlsOf(focusedRow)[n]);
    (again?.textContent === focused.textContent ? again : first).focus({ preventScroll: true });
  }
}
