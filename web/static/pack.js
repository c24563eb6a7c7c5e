// The monthly pack's print button.
document.querySelector("[data-print]")?.addEventListener("click", () => print());
