// The import page: files are uploaded, previewed, and stored on request.
import { fragmentHeader, extractDefinitions, postForm, networkErrorHTML } from "./fragment.js";

/**
 * Sends one file with XMLHttpRequest, since fetch reports no upload progress.
 * @param {File} file
 * @param {HTMLElement} uploadList
 */
function uploadFile(file, uploadList) {
  const container = uploadList.appendChild(document.createElement("div"));
  const card = container.appendChild(Object.assign(document.createElement("div"), { className: "card stack" }));
  const title = card.appendChild(Object.assign(document.createElement("h2"), { textContent: `Uploading ${file.name}` }));
  const progress = card.appendChild(Object.assign(document.createElement("progress"), { max: file.size || 1, value: 0 }));
  const request = new XMLHttpRequest();
  request.open("POST", `/import/upload?${new URLSearchParams({ name: file.name })}`);
  request.setRequestHeader(fragmentHeader, "true");
  request.upload.addEventListener("progress", (event) => (progress.value = event.loaded));
  request.upload.addEventListener("load", () => {
    title.textContent = `Reading ${file.name}`;
    progress.removeAttribute("value");
  });
  request.addEventListener("load", () => (request.status === 401 ? location.reload() : (container.innerHTML = extractDefinitions(request.responseText))));
  request.addEventListener("error", () => (container.innerHTML = networkErrorHTML));
  request.send(file);
}

/**
 * Previews or stores an upload, and replaces its card with the response.
 * @param {HTMLFormElement} form
 * @param {string} action
 */
async function submitReview(form, action) {
  const container = /** @type {HTMLElement} */ (form.parentElement);
  const sequenceNumber = (container.dataset.sequenceNumber = String(Number(container.dataset.sequenceNumber ?? 0) + 1));
  const data = new FormData(form);
  data.set("do", action);
  form.ariaBusy = "true";
  form.inert = action !== "preview";
  if (action === "store") form.append(document.createElement("progress"));
  const { html } = await postForm("/import/review", data).catch(() => ({ html: networkErrorHTML }));
  if (sequenceNumber !== container.dataset.sequenceNumber) return;
  const focusedElement = container.contains(document.activeElement) ? document.activeElement : null;
  const currentValues = new FormData(form);
  container.innerHTML = html;
  if (!html) container.remove();
  // Restore the input entered while the preview request was in flight.
  const newForm = container.querySelector("form");
  for (const [name, value] of action === "preview" ? currentValues : []) {
    const field = newForm?.elements.namedItem(name);
    if (!(field instanceof HTMLSelectElement || field instanceof HTMLInputElement)) continue;
    field.value = String(value);
    if (name === focusedElement?.getAttribute("name")) field.focus();
  }
}

export function initUploads() {
  const fileInput = document.getElementById("files");
  const uploadList = document.getElementById("uploads");
  if (!(fileInput instanceof HTMLInputElement) || !uploadList) return;
  fileInput.addEventListener("change", () => {
    for (const file of fileInput.files ?? []) uploadFile(file, uploadList);
    fileInput.value = "";
  });
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    for (const file of event.dataTransfer?.files ?? []) uploadFile(file, uploadList);
  });
  uploadList.addEventListener("submit", (event) => {
    event.preventDefault();
    submitReview(/** @type {HTMLFormElement} */ (event.target), event.submitter?.getAttribute("value") ?? "preview");
  });
  uploadList.addEventListener("change", (event) => {
    const { form, name } = /** @type {HTMLInputElement} */ (event.target);
    if (form && name !== "remember") submitReview(form, "preview");
  });
}
