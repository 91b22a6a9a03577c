// "Check now" and "Release", for a row or a group.

import { listAddress } from "./choices.js";
import { element, find, onClick } from "./dom.js";
import { nameOf } from "./rows.js";
import { ask } from "./server.js";
import { count, plural } from "./words.js";

const MOST_AT_ONCE = 500;

const dialog = find("dialog");
const form = dialog.querySelector("form");
let isBusy = false;

function say(text, tone = "") {
  Object.assign(find("#outcome"), { hidden: false, className: tone });
  find("#outcome span").textContent = text;
}

// A release leaves out the waits that are behind another wait. They go on by themselves once that has.
async function waitsOfGroup(subject, action) {
  const { total, waits, editable_dags } = await ask(listAddress({ subject, offset: 0, limit: MOST_AT_ONCE }));
  if (total > MOST_AT_ONCE) {
    throw new Error(`This group has over ${MOST_AT_ONCE} waits. Narrow it by a search, or use the command.`);
  }
  const isBehindAWait = (wait) => wait.blocked_by.some((step) => step.since);
  return waits
    .filter((wait) => wait.can_be_woken && editable_dags.includes(wait.dag_id))
    .filter((wait) => action === "check" || !isBehindAWait(wait))
    .map(({ dag_id, task_id, run_id, map_index, try_number }) => ({ dag_id, task_id, run_id, map_index, try_number }));
}

// Gives the further fields of the request, as JSON, or null if the reader has cancelled.
function confirmRelease(waits) {
  const { reason, value } = form.elements;
  form.reset();
  value.setCustomValidity("");
  dialog.querySelector("h2").textContent = `Release ${plural(waits.length, "wait")}?`;
  const items = waits.map((wait) => element("li", {}, `${wait.dag_id}.${nameOf(wait)}, in ${wait.run_id}`));
  dialog.querySelector("ul").replaceChildren(...items);
  dialog.returnValue = "";
  dialog.showModal();
  reason.focus();
  // The value goes as it was typed, since JavaScript would round a large number.
  const fields = () => `"reason":${JSON.stringify(reason.value)},${value.value.trim() && `"value":${value.value},`}`;
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue ? fields() : null)));
}

async function act({ action, wait, subject }) {
  const waits = wait ? [JSON.parse(wait)] : await waitsOfGroup(subject, action);
  if (!waits.length) return say(`You can ${action} no wait of this group from here. Open it to see each one.`, "orange");
  const fields = action === "release" ? await confirmRelease(waits) : "";
  if (fields === null) return;
  const did = (number) => `${action === "release" ? "Released" : "Asked workers to check"} ${plural(number, "wait")}.`;
  const reasons = new Set();
  let woken = 0;
  for (const [number, each] of waits.entries()) {
    say(`Waking ${count(number + 1)} of ${count(waits.length)}…`);
    const reply = await ask(`api/${action}`, { body: `{${fields}${JSON.stringify(each).slice(1)}` }).catch((error) => {
      throw new Error(woken ? `${did(woken)} ${error.message}` : error.message);
    });
    woken += reply.woken.length;
    if (!reply.woken.length) reasons.add(reply.left[0]?.because ?? "it has just ended");
  }
  const left = `Left ${plural(waits.length - woken, "wait")} alone: ${[...reasons].join("; ")}.`;
  say([woken && did(woken), reasons.size && left].filter(Boolean).join(" "), woken ? "green" : "orange");
}

export function offerActions(afterwards) {
  onClick("[data-action]", async (button) => {
    if (isBusy) return;
    isBusy = true;
    await act({ ...button.dataset }).catch((error) => say(error.message, "red"));
    isBusy = false;
    afterwards();
  });
  onClick("#outcome button", () => (find("#outcome").hidden = true));
  onClick("dialog [type=button]", () => dialog.close());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close("release");
  });
  form.elements.value.addEventListener("input", ({ target }) => {
    try {
      JSON.parse(target.value.trim() || "null");
      target.setCustomValidity("");
    } catch {
      target.setCustomValidity('This is not JSON. Put a text in quotes, as in "done".');
    }
  });
}
