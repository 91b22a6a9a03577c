// All that the page knows of Airflow's UI around it.

const host = (() => {
  try {
    return parent === window ? null : parent.document;
  } catch {
    return null; // another origin
  }
})();

export function followTheme() {
  const apply = () => {
    const embedded = host && (host.documentElement.classList.contains("dark") ? "dark" : "light");
    document.documentElement.style.colorScheme = embedded ?? "";
  };
  apply();
  if (host) {
    new MutationObserver(apply).observe(host.documentElement, { attributeFilter: ["class"] });
  }
}

// The window whose address the reader sees, reloads and shares.
export const outerWindow = host ? parent : window;

// Airflow keeps the reader's choice in the browser. Without one, it goes by the browser's own zone.
export function timeZone() {
  try {
    const chosen = JSON.parse(localStorage.getItem("timezone")) ?? undefined;
    return Intl.DateTimeFormat("en", { timeZone: chosen }).resolvedOptions().timeZone;
  } catch {
    return Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
}

export function onZoneChange(handle) {
  addEventListener("storage", (event) => event.key === "timezone" && handle());
}

// Of a task instance, or else of as much as is known: a run, or a DAG.
export function addressOf({ dag_id, run_id, task_id, map_index }) {
  const parts = { dags: dag_id, runs: run_id, tasks: task_id, mapped: map_index >= 0 ? map_index : null };
  const known = Object.entries(parts).filter(([, value]) => value !== null);
  return new URL(`../${known.flat().map(encodeURIComponent).join("/")}`, location).href;
}

// Airflow's frame may not navigate the window, so the page around it follows each link.
export function openLinksOutsideTheFrame() {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!host || !link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const outer = host.body.appendChild(Object.assign(host.createElement("a"), { href: link.href }));
    outer.click();
    outer.remove();
  });
}
