// Keeps the page in step with the server. What the reader has chosen lives in the page's address.

import { followTheme, openLinksOutsideTheFrame } from "./airflow.js";
import { count, groupRow, plural, showRows, waitRow } from "./rows.js";

const PAGE_SIZE = 50;
const REFRESH_MS = 10_000;
const TYPING_MS = 200;
const PROBLEMS = {
  401: "You are logged out. Reload the page to log in.",
  403: "You may not see these tasks.",
};

const find = (selector) => document.querySelector(selector);
const query = new URLSearchParams(location.search);
const controls = find("#controls").elements;
const offset = () => Number(query.get("offset"));
let timer, request;

function choose(changes, delay = 0) {
  for (const [name, value] of Object.entries({ offset: null, ...changes })) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `?${query}`);
  showChoices();
  refreshIn(delay);
}

function refreshIn(delay) {
  request?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  const asked = new URLSearchParams(query);
  asked.set("limit", PAGE_SIZE);
  if (asked.has("subject")) asked.delete("group");
  const { signal } = (request = new AbortController());
  let problem = "";
  try {
    const response = await fetch(`api/waits?${asked}`, { signal });
    if (response.ok) show(await response.json());
    else problem = PROBLEMS[response.status] ?? `The list is out of date: the server answered ${response.status}.`;
  } catch {
    problem = "The list is out of date: the server cannot be reached.";
  }
  if (signal.aborted) return;
  Object.assign(find("#problem"), { textContent: problem, hidden: !problem });
  if (!document.hidden) refreshIn(REFRESH_MS);
}

function showChoices() {
  controls.search.value = query.get("search") ?? "";
  controls.sort.value = query.get("sort") ?? "urgency";
  controls.group.checked = query.has("group");
  for (const tile of find("#tiles").children) {
    tile.ariaPressed = tile.dataset.show === (query.get("show") ?? "waiting");
  }
  find("#subject").hidden = !query.has("subject");
  find("#subject span").textContent = query.get("subject");
}

function show({ now, summary, total, waits, groups }) {
  if (offset() && offset() >= total) {
    return choose({ offset: Math.floor(Math.max(total - 1, 0) / PAGE_SIZE) * PAGE_SIZE });
  }
  for (const tile of find("#tiles").children) {
    tile.firstElementChild.textContent = count(summary[tile.dataset.show]);
    tile.classList.toggle("none", !summary[tile.dataset.show]);
  }
  Object.assign(find("#triggerers"), {
    hidden: false,
    className: `badge ${summary.triggerers ? "green" : "red"}`,
    textContent: summary.triggerers ? `${plural(summary.triggerers, "triggerer")} alive` : "No triggerer is alive",
  });

  const rows = (groups ?? waits).map((each) => (groups ? groupRow : waitRow)(each, Date.parse(now)));
  showRows(find("tbody"), rows);
  find("table").hidden = !total;
  find("#nothing-waits").hidden = summary.waiting > 0;
  find("#nothing-matches").hidden = total > 0 || !summary.waiting;

  const [previous, place, next] = find("#pages").children;
  const range = `${count(offset() + 1)}–${count(offset() + rows.length)} of ${count(total)}`;
  if (place.textContent !== range) place.textContent = range; // or a screen reader would repeat it
  find("#pages").hidden = total <= PAGE_SIZE;
  previous.ariaDisabled = !offset();
  next.ariaDisabled = offset() + PAGE_SIZE >= total;
}

function onClick(selector, handle) {
  document.addEventListener("click", (event) => {
    const button = event.target.closest(selector);
    if (button && button.ariaDisabled !== "true") handle(button.dataset);
  });
}

// For a button that is about to disappear, and would take the keyboard's place with it.
function chooseAndFocus(changes, selector) {
  choose(changes);
  find(selector).focus();
}

onClick("[data-show]", ({ show }) => choose({ show }));
onClick("[data-step]", ({ step }) => {
  choose({ offset: Math.max(offset() + step * PAGE_SIZE, 0) });
  scrollTo(0, 0);
});
onClick("[data-subject]", ({ subject }) => chooseAndFocus({ subject }, "#subject button"));
onClick("#subject button", () => chooseAndFocus({ subject: null }, "[name=group]"));
onClick("#nothing-matches button", () => chooseAndFocus({ search: null, show: null, subject: null }, "[name=search]"));
controls.search.addEventListener("input", () => choose({ search: controls.search.value }, TYPING_MS));
controls.sort.addEventListener("change", () => choose({ sort: controls.sort.value }));
controls.group.addEventListener("change", () => choose({ group: controls.group.checked, subject: null }));
find("#controls").addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== controls.search) {
    event.preventDefault();
    controls.search.focus();
  }
});

if (query.get("dag_id")) find("h1").textContent = `Waits of ${query.get("dag_id")}`;
followTheme();
openLinksOutsideTheFrame();
showChoices();
refresh();
