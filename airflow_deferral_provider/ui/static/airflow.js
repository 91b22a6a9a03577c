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

export function logAddress(wait) {
  const [dag, run, task] = [wait.dag_id, wait.run_id, wait.task_id].map(encodeURIComponent);
  const mapped = wait.map_index >= 0 ? `/mapped/${wait.map_index}` : "";
  return new URL(`../dags/${dag}/runs/${run}/tasks/${task}${mapped}`, location).href;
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
