// Scenario pages: each input event reruns the scenario on the server.
import { drawCharts } from "./charts.js";
import { postForm, networkErrorHTML } from "./fragment.js";

/**
 * @param {HTMLFormElement} form
 * @param {string} url the endpoint that returns the results fragment
 */
export function initScenarioForm(form, url) {
  const results = /** @type {HTMLElement} */ (document.getElementById("results"));
  let isRunning = false;
  let isStale = false;

  // At most one request is in flight. Input events during it are coalesced into
  // one more request, so that dragging a slider never builds a queue.
  async function runScenario() {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    results.ariaBusy = "true";
    while (isStale) {
      isStale = false;
      try {
        renderResults(await postForm(url, new FormData(form)));
      } catch {
        results.innerHTML = networkErrorHTML;
      }
    }
    isRunning = false;
    results.ariaBusy = "false";
    // Update the URL once at the end, because browsers rate-limit replaceState.
    if (latestPageURL) history.replaceState(null, "", latestPageURL);
  }

  let latestPageURL = "";

  /** @param {{html: string, headers: Headers}} response */
  function renderResults({ html, headers }) {
    results.innerHTML = html;
    drawCharts(results);
    latestPageURL = headers.get("X-Address") ?? latestPageURL;
    const scenarioInput = document.querySelector(".filters [name=scenario]");
    scenarioInput?.setAttribute("value", new URL(latestPageURL, location.href).searchParams.get("scenario") ?? "");
  }

  form.addEventListener("input", runScenario);
}
