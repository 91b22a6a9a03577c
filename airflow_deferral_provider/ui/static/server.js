// Requests to the API server. What goes wrong is raised as an error whose message is for the reader.

const PATIENCE_MS = 30_000;

export async function ask(address, { signal, body } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const signals = [AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean);
  let response;
  try {
    response = await fetch(address, { ...post, signal: AbortSignal.any(signals) });
    if (response.ok) return await response.json();
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? "The server does not answer." : "The server cannot be reached.");
  }
  if (response.status === 401) throw new Error("You are logged out. Reload the page to log in.");
  if (response.status === 403) throw new Error(`You may not ${post ? "edit" : "see"} these tasks.`);
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" && post ? detail : `The server answered ${response.status}.`);
}
