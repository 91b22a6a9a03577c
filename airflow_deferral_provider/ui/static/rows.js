// Builds the table's rows.

import { addressOf } from "./airflow.js";
import { element } from "./dom.js";
import { clock, count, plural, sentence, span } from "./words.js";

const MODES = { deferred: "deferred", poke: "holds a slot", reschedule: "reschedules", input: "awaits input" };
const FLAGS = [
  ["circular", "in a circle", "red"],
  ["late", "late", "red"],
  ["outage", "in an outage", "orange"],
  ["poked_by_workers", "poked by workers", "yellow"],
  ["unwatched", "without a triggerer", "red"],
];
const ROOT_TONES = { circle: "red", failed: "red", ended: "red", no_dag: "red", paused: "orange", pool_full: "orange" };
const FOLD_AT = 160;

const badge = (text, tone) => element("span", { className: `badge ${tone}` }, text);
const small = (text) => text && element("small", {}, text);
const aside = (tone, ...children) => element("div", { className: `trouble ${tone}` }, ...children);
const link = (target, text) => (target.dag_id ? element("a", { href: addressOf(target) }, text) : text);

export function nameOf(wait) {
  return wait.map_index >= 0 ? `${wait.task_id} [${wait.map_index}]` : wait.task_id;
}

function folded(text) {
  if (text.length <= FOLD_AT * 1.25) return text;
  const beginning = element("span", {}, `${[...text].slice(0, FOLD_AT).join("")}…`);
  return element("details", {}, element("summary", {}, beginning), text);
}

function actions(target, mayRelease = true) {
  const button = (action, text) => element("button", { dataset: { action, ...target } }, text);
  const release = mayRelease && button("release", "Release…");
  return element("div", { className: "actions" }, button("check", "Check now"), release);
}

function taskCell(wait, editable) {
  const flags = { ...wait, outage: wait.outage_since };
  const mode = wait.mode === "deferred" && wait.state !== "deferred" ? "resuming" : wait.mode;
  const { dag_id, task_id, run_id, map_index, try_number } = wait;
  return [
    link(wait, nameOf(wait)),
    small([wait.display_name, wait.map_label].filter(Boolean).join(" · ")),
    small(`${wait.dag_display_name ?? dag_id} · ${run_id}`),
    badge(Object.hasOwn(MODES, mode) ? MODES[mode] : mode, wait.mode === "deferred" ? "" : "grey"),
    ...FLAGS.filter(([flag]) => flags[flag]).map(([, text, tone]) => badge(text, tone)),
    wait.can_be_woken &&
      editable.includes(dag_id) &&
      actions({ wait: JSON.stringify({ dag_id, task_id, run_id, map_index, try_number }) }),
  ];
}

function subjectCell(wait) {
  if (wait.awaited !== null) return [folded(wait.awaited), small(wait.operator)];
  return [wait.operator, small(wait.is_hidden ? "You may not read this DAG's XComs, which hold the rest." : wait.trigger)];
}

function chain(steps) {
  const clauses = steps.flatMap((step) => [" ", link(step, step.name), `, which ${step.says}`]);
  return aside(`chain ${ROOT_TONES[steps.at(-1).kind] ?? ""}`, "It waits for", ...clauses, ".");
}

function answerCell(wait, now) {
  const ago = (time) => span(now - Date.parse(time));
  const verb = wait.mode === "reschedule" ? "poked" : "changed"; // that mode remembers no earlier answer
  return [
    wait.progress && aside(wait.held_by ? "orange" : "green", wait.progress),
    wait.answered_at && folded(wait.answer || "not yet"),
    wait.answered_at && small(`${verb} ${ago(wait.answered_at)} ago, at ${clock(wait.answered_at, now)}`),
    wait.blocked_by.length && chain(wait.blocked_by),
    wait.outage_since &&
      aside(
        "orange",
        `No answer for ${ago(wait.outage_since)}${wait.error ? `: ${wait.error}` : "."}`,
        small("Mend the source, or raise request_timeout if it is only slow."),
      ),
    wait.trouble && aside(wait.poked_by_workers ? "yellow" : "red", `${sentence(wait.trouble)}.`, small(wait.cure)),
    wait.stays && aside("grey", `It does not defer, because ${wait.stays}.`, small(wait.cure)),
  ];
}

function bar(wait, now) {
  const [since, deadline] = [Date.parse(wait.since), Date.parse(wait.deadline)];
  const share = (time) => Math.min(Math.max((100 * (time - since)) / (deadline - since || 1), 0), 100);
  const done = element("div", { className: "done" });
  done.style.width = `${share(now)}%`;
  const mark = wait.late_at && element("div", { className: "mark" });
  if (mark) mark.style.left = `${share(Date.parse(wait.late_at))}%`;
  const label = { ariaLabel: "Share of its timeout that has passed", ariaValueNow: Math.round(share(now)) };
  return element("div", { className: `bar ${wait.late ? "red" : ""}`, role: "progressbar", ...label }, done, mark);
}

function timeCell(wait, now) {
  if (!wait.since) return [];
  const [deadline, usual] = [Date.parse(wait.deadline), Date.parse(wait.usually_ends_at)];
  const left = now < deadline ? `in ${span(deadline - now)}` : "which has passed";
  return [
    `${span(now - Date.parse(wait.since))}, since ${clock(wait.since, now)}`,
    wait.deadline && bar(wait, now),
    usual && small(`usually ends by ${clock(usual, now)}${now - usual >= 60_000 ? `, ${span(now - usual)} ago` : ""}`),
    Date.parse(wait.late_at) < deadline && small(`late at ${clock(wait.late_at, now)}`),
    wait.deadline && small(`times out at ${clock(deadline, now)}, ${left}`),
  ];
}

function row(key, cells) {
  return element("tr", { dataset: { key } }, cells.map((children) => element("td", {}, children)));
}

export function waitRow(wait, now, editable) {
  const key = JSON.stringify([wait.dag_id, wait.task_id, wait.run_id, wait.map_index]);
  return row(key, [taskCell(wait, editable), subjectCell(wait), answerCell(wait, now), timeCell(wait, now)]);
}

// Its answer and its times are those of its first wait.
export function groupRow({ subject, dags, counts, first, root }, now, editable) {
  if (counts.waiting === 1 && !root) return waitRow(first, now, editable);
  const blocked = `${plural(counts.blocked, "wait")} ${counts.blocked === 1 ? "is" : "are"} blocked by this one`;
  const title = root ? blocked : `${count(counts.waiting)} tasks wait`;
  const badges = FLAGS.filter(([flag]) => counts[flag]).map(([flag, text, tone]) =>
    badge(`${count(counts[flag])} ${text}`, tone),
  );
  const tasks = [
    element("button", { className: "link", dataset: { open: subject } }, title),
    small(`${root ? `${plural(counts.waiting, "task")} ` : ""}in ${plural(dags, "DAG")}`),
    ...badges,
    counts.can_be_woken && editable.length && actions({ subject }, !counts.circular),
  ];
  if (!root) return row(subject, [tasks, subjectCell(first), answerCell(first, now), timeCell(first, now)]);
  const cause = aside(ROOT_TONES[root.kind] ?? "", link(root, root.name), ", which ", folded(root.says), small(root.run_id));
  return row(subject, [tasks, [cause], root.kind === "waiting" ? answerCell(first, now) : [], timeCell(first, now)]);
}
