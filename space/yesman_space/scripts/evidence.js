// The "The evidence" tab: enlarged charts and copy buttons.

function openChartDialog(button) {
  const dialog = document.createElement("dialog");
  dialog.className = "chart-dialog";
  dialog.setAttribute("aria-label", "Enlarged chart");
  dialog.innerHTML = '<button class="small-button">Close</button><div tabindex="0"></div>';
  dialog.lastElementChild.append(button.querySelector("img").cloneNode());
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  button.after(dialog);
  dialog.showModal();
}

async function copyCode(button) {
  const code = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // The Clipboard API is unavailable outside a secure context, and in an iframe without its permission.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  button.addEventListener("blur", () => (button.textContent = "Copy"), { once: true });
}

addListener("click", ".chart-button", openChartDialog);
addListener("click", ".copy-button", copyCode);
