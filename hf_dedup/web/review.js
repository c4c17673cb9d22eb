// Each key clicks a button, and each button sends one request whose response replaces the view.
const view = document.getElementById("view");
const errorBanner = document.getElementById("error");
let isRequestPending = false;

async function sendRequest(path, body) {
  if (isRequestPending) return; // a key pressed now would answer an entry that is not yet displayed
  isRequestPending = true;
  try {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", "X-Review-Session": view.dataset.sessionToken },
      body,
      cache: "no-store",
    });
    const result = await response.json();
    errorBanner.textContent = response.ok ? "" : `Nothing was saved: ${result.detail}`;
    if (response.ok) {
      view.innerHTML = result.html;
      scrollTo(0, 0);
    }
  } catch {
    errorBanner.textContent = "Nothing was saved: the server does not respond. Is hf-dedup review still running?";
  } finally {
    isRequestPending = false;
  }
}

view.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const isDoubleClick = event.detail > 1; // its second click would answer the next entry
  if (button && !isDoubleClick) sendRequest(button.dataset.path, button.dataset.body);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isDigit = /^\d$/.test(event.key); // some keyboard layouts need Shift for digits
  const key = (event.shiftKey && !isDigit ? "shift+" : "") + event.key.toLowerCase();
  const button = [...view.querySelectorAll("button")].find((candidate) => candidate.dataset.key === key);
  if (button && !(event.repeat && button.dataset.body)) {
    event.preventDefault();
    button.click();
  }
});

sendRequest("entries/0?unanswered=true");
