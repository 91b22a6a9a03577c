// What the reader has chosen lives in the address, so that Back, a reload and a shared link keep it.

import { outerWindow } from "./airflow.js";
import { find } from "./dom.js";

const oneOf = (nodes, read) => (value) => [...nodes].some((each) => read(each) === value);
// Airflow's own pages use some of these names, with other values.
const IS_VALID = {
  search: (value) => value.length <= 500,
  show: oneOf(find("#tiles").children, (tile) => tile.dataset.show),
  sort: oneOf(find("[name=sort]").options, (option) => option.value),
  group: (value) => value === "true",
  subject: () => true,
  offset: (value) => /^\d{1,9}$/.test(value),
};

export const dagId = new URLSearchParams(location.search).get("dag_id");
export const choices = {};

export function readAddress() {
  const given = new URLSearchParams(outerWindow.location.search);
  for (const [name, isValid] of Object.entries(IS_VALID)) {
    choices[name] = given.has(name) && isValid(given.get(name)) ? given.get(name) : null;
  }
}

export function remember(changes) {
  Object.assign(choices, changes);
  const address = new URL(outerWindow.location);
  for (const [name, value] of Object.entries(choices)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  outerWindow.history.replaceState(outerWindow.history.state, "", address);
}

// The address of the list that has been chosen.
export function listAddress(more) {
  const asked = { ...choices, dag_id: dagId, ...more };
  if (asked.subject) asked.group = null;
  return `api/waits?${new URLSearchParams(Object.entries(asked).filter(([, value]) => value))}`;
}
