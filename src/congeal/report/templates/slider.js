for (const slider of document.querySelectorAll(".viewer input[type=range]")) {
  slider.addEventListener("input", () => slider.closest(".viewer").style.setProperty("--split", slider.value + "%"));
}
