// Entry point of every page. Only charts and uploads require JavaScript.
import { drawCharts } from "./charts.js";
import { fetchFragment, networkErrorHTML } from "./fragment.js";
import { initScenarioForm } from "./lab.js";
import { initUploads } from "./upload.js";

function toggleTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  drawCharts(document);
}

/**
 * Submits form when a select is changed with a pointer. Arrow keys also fire
 * change events, so keyboard input requires the submit button.
 * @param {HTMLFormElement} form
 */
function submitOnSelect(form) {
  let isPointerInput = false;
  form.addEventListener("pointerdown", () => (isPointerInput = true));
  form.addEventListener("keydown", () => (isPointerInput = false));
  form.addEventListener("change", (event) => {
    if (isPointerInput && event.target instanceof HTMLSelectElement) form.requestSubmit();
  });
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}

/**
 * Restores the scroll position after the page load caused by adding, removing or reordering a row.
 * @param {HTMLFormElement} form
 */
function preserveScrollPosition(form) {
  const [x, y, formScrollTop] = JSON.parse(sessionStorage.getItem("scrollPosition") ?? "[]");
  sessionStorage.removeItem("scrollPosition");
  if (y !== undefined) {
    scrollTo(x, y);
    form.scrollTop = formScrollTop;
  }
  form.addEventListener("submit", ({ submitter }) => {
    if (/^(add|remove|swap) /.test(submitter?.getAttribute("value") ?? "")) {
      sessionStorage.setItem("scrollPosition", JSON.stringify([scrollX, scrollY, form.scrollTop]));
    }
  });
}

/** @param {HTMLFormElement} form */
function bindSliders(form) {
  form.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    const [slider, field] = ["[type=range]", "[name]"].map((selector) => target.closest(".slider")?.querySelector(selector));
    if (!(slider instanceof HTMLInputElement && field instanceof HTMLInputElement)) return;
    const fieldValue = Number(field.value.replace("M", "e6").replace(/k/i, "e3"));
    if (target === slider) field.value = slider.valueAsNumber >= 1e6 ? `${slider.valueAsNumber / 1e6}M` : slider.value;
    else if (!isNaN(fieldValue)) slider.valueAsNumber = fieldValue;
  });
}

/**
 * Replaces placeholder with its lazy section. On failure the link remains, so that the user can retry.
 * @param {HTMLElement} placeholder
 */
async function loadLazySection(placeholder) {
  const status = /** @type {HTMLElement} */ (placeholder.querySelector("[role=status]"));
  const linkHTML = status.innerHTML;
  status.textContent = placeholder.dataset.waiting ?? "";
  const { html, ok } = await fetchFragment(placeholder.dataset.later ?? "").catch(() => ({ html: networkErrorHTML, ok: false }));
  const template = document.createElement("template");
  template.innerHTML = html;
  const section = template.content.getElementById(placeholder.id);
  if (!section) {
    status.innerHTML = (ok ? "" : html) + linkHTML;
    return;
  }
  placeholder.replaceWith(section);
  drawCharts(section);
}

document.querySelector("[data-theme-switch]")?.addEventListener("click", toggleTheme);
document.querySelector(".sidebar [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(document));
for (const form of document.forms) {
  if ("submitOnPick" in form.dataset) submitOnSelect(form);
  if ("keepPlace" in form.dataset) preserveScrollPosition(form);
  if (form.matches(".editor")) bindSliders(form);
  if (form.dataset.live) initScenarioForm(form, form.dataset.live);
  form.addEventListener("submit", (event) => {
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
  });
}
initUploads();
for (const placeholder of document.querySelectorAll("[data-later]")) if (placeholder instanceof HTMLElement) loadLazySection(placeholder);
await document.fonts.load("12px Inter"); // A canvas does not redraw when a font arrives.
drawCharts(document);
