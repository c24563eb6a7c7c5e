// Runs before the first paint, to prevent a flash of the default theme.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
