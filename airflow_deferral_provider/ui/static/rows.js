// Builds the table's rows. Whatever comes from the server becomes a text node, and never markup.

import { logAddress } from "./airflow.js";

const MODES = { deferred: ["deferred", ""], poke: ["holds a slot", "grey"], reschedule: ["reschedules", "grey"] };
const FLAGS = [
  ["late", "late", "red"],
  ["outage", "in an outage", "orange"],
  ["poked_by_workers", "poked by workers", "yellow"],
  ["unwatched", "without a triggerer", "red"],
];

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function span(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

// With its day, unless that is today.
function clock(time, now) {
  const [then, today] = [new Date(time), new Date(now)];
  const day = then.toDateString() === today.toDateString() ? {} : { month: "short", day: "numeric" };
  return then.toLocaleString("en", { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" });
}

const badge = (text, tone) => element("span", { className: `badge ${tone}` }, text);
const small = (text, time) => element("small", time ? { title: new Date(time).toString() } : {}, text);
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function flagsOf(wait) {
  const unwatched = wait.trouble && !wait.poked_by_workers;
  return { late: wait.late, outage: wait.outage_since, poked_by_workers: wait.poked_by_workers, unwatched };
}

function taskCell(wait) {
  const name = wait.map_index >= 0 ? `${wait.task_id} [${wait.map_index}]` : wait.task_id;
  const flags = flagsOf(wait);
  return [
    element("a", { href: logAddress(wait), title: "Open its log" }, name),
    small(`${wait.dag_id} · ${wait.run_id}`),
    badge(...(Object.hasOwn(MODES, wait.mode) ? MODES[wait.mode] : [wait.mode, "grey"])),
    ...FLAGS.filter(([flag]) => flags[flag]).map(([, text, tone]) => badge(text, tone)),
  ];
}

function subjectCell(wait) {
  if (wait.awaited !== null) return [wait.awaited, small(wait.operator)];
  const note = wait.deadline ? "You may not read this DAG's XComs, which hold the rest." : wait.trigger;
  return [wait.operator, note && small(note)];
}

function answerCell(wait, now) {
  const ago = (time) => span(now - Date.parse(time));
  const verb = wait.mode === "reschedule" ? "poked" : "changed"; // that mode remembers no earlier answer
  const trouble = (tone, ...children) => element("div", { className: `trouble ${tone}` }, ...children);
  return [
    wait.answered_at && (wait.answer || "not yet"),
    wait.answered_at && small(`${verb} ${ago(wait.answered_at)} ago`, wait.answered_at),
    wait.outage_since &&
      trouble(
        "orange",
        `No answer for ${ago(wait.outage_since)}${wait.error ? `: ${wait.error}` : "."}`,
        small("Mend the source, or raise request_timeout if it is only slow."),
      ),
    wait.trouble &&
      trouble(wait.poked_by_workers ? "yellow" : "red", `${sentence(wait.trouble)}.`, wait.cure && small(wait.cure)),
    wait.stays && trouble("grey", `It does not defer, because ${wait.stays}.`, wait.cure && small(wait.cure)),
  ];
}

function timeCell(wait, now) {
  if (!wait.since) return [];
  const [since, deadline] = [Date.parse(wait.since), Date.parse(wait.deadline)];
  const waited = element("span", { title: `Since ${new Date(since)}` }, `${span(now - since)} so far`);
  if (!wait.deadline) return [waited];

  const share = (time) => Math.min(Math.max((100 * (time - since)) / (deadline - since || 1), 0), 100);
  const done = element("div", { className: "done" });
  done.style.width = `${share(now)}%`;
  const mark = wait.late_at && element("div", { className: "mark", title: `Late at ${new Date(wait.late_at)}` });
  if (mark) mark.style.left = `${share(Date.parse(wait.late_at))}%`;
  const bar = element("div", { className: `bar ${wait.late ? "red" : ""}`, role: "progressbar" }, done, mark);
  Object.assign(bar, { ariaLabel: "Share of its timeout that has passed", ariaValueNow: Math.round(share(now)) });
  const left = now < deadline ? `in ${span(deadline - now)}` : "which has passed";
  const late = Date.parse(wait.late_at) < deadline && small(`late at ${clock(wait.late_at, now)}`, wait.late_at);
  return [waited, bar, late, small(`times out at ${clock(deadline, now)}, ${left}`, deadline)];
}

function row(key, cells) {
  const node = element("tr", {}, ...cells.map((children) => element("td", {}, ...children)));
  node.dataset.key = key;
  return node;
}

export function waitRow(wait, now) {
  const key = JSON.stringify([wait.dag_id, wait.task_id, wait.run_id, wait.map_index]);
  return row(key, [taskCell(wait), subjectCell(wait), answerCell(wait, now), timeCell(wait, now)]);
}

// Its answer and its times are those of its first wait.
export function groupRow({ subject, dags, counts, first }, now) {
  if (counts.waiting === 1) return waitRow(first, now);
  const open = element("button", { className: "link" }, `${count(counts.waiting)} tasks wait`);
  open.dataset.subject = subject;
  const badges = FLAGS.filter(([flag]) => counts[flag]).map(([flag, text, tone]) =>
    badge(`${count(counts[flag])} ${text}`, tone),
  );
  const where = small(dags === 1 ? `in ${first.dag_id}` : `in ${plural(dags, "DAG")}`);
  return row(subject, [[open, where, ...badges], subjectCell(first), answerCell(first, now), timeCell(first, now)]);
}

// Replaces only the cells that differ, so that a refresh keeps the focus, the selection and the scroll position.
export function showRows(body, rows) {
  const focused = document.activeElement;
  const focusedKey = focused?.closest("tr")?.dataset.key;
  const old = new Map([...body.rows].map((each) => [each.dataset.key, each]));
  const wanted = rows.map((fresh) => {
    const kept = old.get(fresh.dataset.key);
    if (!kept) return fresh;
    [...fresh.cells].forEach((cell, n) => cell.isEqualNode(kept.cells[n]) || kept.cells[n].replaceWith(cell));
    return kept;
  });
  for (const each of old.values()) if (!wanted.includes(each)) each.remove();
  wanted.forEach((each, n) => body.rows[n] === each || body.insertBefore(each, body.rows[n] ?? null));
  if (focusedKey && document.activeElement !== focused) {
    const again = wanted.find((each) => each.dataset.key === focusedKey);
    again?.querySelector("a, button").focus({ preventScroll: true });
  }
}
