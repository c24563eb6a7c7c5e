/** Marks a request for an HTML fragment that a script inserts into the page. */
export const fragmentHeader = "X-Fragment";

/**
 * Posts a form and returns the HTML fragment in the response.
 * @param {string} url
 * @param {FormData} data
 * @param {AbortSignal} [signal]
 */
export async function postForm(url, data, signal) {
  const body = new URLSearchParams([...data].map(([name, value]) => [name, String(value)]));
  return fetchFragment(url, { method: "POST", body, signal });
}

/**
 * Fetches an HTML fragment. Reloads the page on status 401, to show the sign-in form.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function fetchFragment(url, options) {
  const response = await fetch(url, { ...options, headers: { [fragmentHeader]: "true" } });
  if (response.status === 401) location.reload();
  return { html: extractDefinitions(await response.text()), ok: response.ok, headers: response.headers };
}

/**
 * Moves the definition popovers from html into the document, skipping duplicate IDs, and returns the remaining HTML.
 * @param {string} html
 */
export function extractDefinitions(html) {
  const template = Object.assign(document.createElement("template"), { innerHTML: html });
  for (const definition of template.content.querySelectorAll(".definition")) {
    definition.remove();
    if (!document.getElementById(definition.id)) document.querySelector("main")?.append(definition);
  }
  return template.innerHTML;
}

/** The banner shown after a network error. */
export const networkErrorHTML = `<p class="banner error" role="alert">The server did not answer. Check that it is running, and try again.</p>`;
