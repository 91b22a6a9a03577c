// Keeps the page in step with the server.

import { offerActions } from "./actions.js";
import { followTheme, onZoneChange, openLinksOutsideTheFrame, timeZone } from "./airflow.js";
import { choices, dagId, listAddress, readAddress, remember } from "./choices.js";
import { find, onClick, setText, showRows } from "./dom.js";
import { groupRow, waitRow } from "./rows.js";
import { ask } from "./server.js";
import { count, plural, span } from "./words.js";

const PAGE_SIZE = 50;
const REFRESH_MS = 10_000;
const SLOW_MS = 5_000;
const TYPING_MS = 200;

const controls = find("#controls").elements;
const offset = () => Number(choices.offset);
let timer, request, shownAt, afterNextList;

function choose(changes, delay = 0) {
  remember({ offset: null, ...changes });
  showChoices();
  refreshIn(delay);
}

function refreshIn(delay) {
  request?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  const { signal } = (request = new AbortController());
  const slow = setTimeout(() => showProblem("The server does not answer."), SLOW_MS);
  try {
    const list = await ask(listAddress({ limit: PAGE_SIZE }), { signal });
    shownAt = Date.now();
    showProblem("");
    show(list);
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
  clearTimeout(slow);
  if (!signal.aborted && !document.hidden) refreshIn(REFRESH_MS);
}

function showProblem(text) {
  find("#problem").hidden = !text;
  document.body.classList.toggle("stale", Boolean(text));
  setText(find("#problem [role=alert]"), text);
  showAge();
}

function showAge() {
  setText(find("#age"), shownAt ? `This list is ${span(Date.now() - shownAt)} old.` : "");
}

function showChoices() {
  controls.search.value = choices.search ?? "";
  controls.sort.value = choices.sort ?? "urgency";
  controls.group.checked = Boolean(choices.group);
  for (const tile of find("#tiles").children) {
    tile.ariaPressed = tile.dataset.show === (choices.show ?? "waiting");
  }
  find("#subject").hidden = !choices.subject;
  find("#subject span").textContent = choices.subject;
}

function show({ now, summary, total, waits, groups, editable_dags }) {
  if (offset() && offset() >= total) {
    return choose({ offset: Math.floor(Math.max(total - 1, 0) / PAGE_SIZE) * PAGE_SIZE });
  }
  for (const tile of find("#tiles").children) {
    tile.firstElementChild.textContent = count(summary[tile.dataset.show]);
    tile.classList.toggle("none", !summary[tile.dataset.show]);
  }
  const { triggerers } = summary;
  Object.assign(find("#triggerers"), {
    hidden: false,
    className: `badge ${triggerers ? "green" : "red"}`,
    textContent: triggerers ? `${plural(triggerers, "triggerer")} alive` : "No triggerer has a recent heartbeat",
  });
  setText(find("#zone"), `Times are in ${timeZone()}`);

  const rows = (groups ?? waits).map((each) => (groups ? groupRow : waitRow)(each, Date.parse(now), editable_dags));
  showRows(find("tbody"), rows);
  find("table").hidden = !total;
  find("#nothing-waits").hidden = summary.waiting > 0;
  find("#nothing-matches").hidden = total > 0 || !summary.waiting;

  const [previous, place, next] = find("#pages").children;
  setText(place, `${count(offset() + 1)}–${count(offset() + rows.length)} of ${count(total)}`);
  find("#pages").hidden = total <= PAGE_SIZE;
  previous.ariaDisabled = !offset();
  next.ariaDisabled = offset() + PAGE_SIZE >= total;
  afterNextList?.();
  afterNextList = null;
}

// For a button that is about to disappear, and would take the keyboard's place with it.
function chooseAndFocus(changes, selector) {
  choose(changes);
  find(selector).focus();
}

onClick("[data-show]", ({ dataset }) => choose({ show: dataset.show }));
onClick("[data-step]", ({ dataset }) => {
  choose({ offset: Math.max(offset() + dataset.step * PAGE_SIZE, 0) });
  afterNextList = () => {
    scrollTo(0, 0);
    find("tbody :is(a, button)")?.focus();
  };
});
onClick("[data-open]", ({ dataset }) => chooseAndFocus({ subject: dataset.open }, "#subject button"));
onClick("#subject button", () => chooseAndFocus({ subject: null }, "[name=group]"));
onClick("#nothing-matches button", () => chooseAndFocus({ search: null, show: null, subject: null }, "[name=search]"));
controls.search.addEventListener("input", () => choose({ search: controls.search.value }, TYPING_MS));
controls.sort.addEventListener("change", () => choose({ sort: controls.sort.value }));
controls.group.addEventListener("change", () => choose({ group: controls.group.checked, subject: null }));
find("#controls").addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("[type=search], dialog *")) {
    event.preventDefault();
    controls.search.focus();
  }
});

if (dagId) find("h1").textContent = `Waits of ${dagId}`;
followTheme();
openLinksOutsideTheFrame();
onZoneChange(() => refreshIn(0));
offerActions(() => refreshIn(0));
setInterval(showAge, 1000);
readAddress();
showChoices();
refresh();
