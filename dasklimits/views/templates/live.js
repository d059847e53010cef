const POLL_MS = 1000;
const element = (id) => document.getElementById(id);
const shown = {};
let version = "";

document.title = "Dask: Limits";
document.querySelector(".navbar a[href='limits']").closest("li").classList.add("active");

// The scheduler has escaped every name in these parts.
function show(parts) {
  for (const [id, html] of Object.entries(parts)) {
    if (shown[id] === html) continue;
    element(id).innerHTML = shown[id] = html;
    element(id).hidden = !html.trim();
    for (const time of element(id).querySelectorAll("time")) {
      const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
      time.textContent = new Date(1000 * time.dataset.unix).toLocaleString([], {
        ...style,
        second: "2-digit",
      });
    }
  }
}

async function refresh() {
  const job = new URLSearchParams(location.search).get("job") ?? "";
  const state = await fetch(`limits/state.json?${new URLSearchParams({ job, have: version })}`)
    .then((response) => response.json())
    .catch(() => null);
  element("offline").hidden = state !== null;
  if (state === null) return;
  show(state.parts);
  if (state.version === version) return;
  version = state.version;
  const view = state.view ?? { parts: { summary: "" }, figures: null };
  show(view.parts);
  element("figures").hidden = !view.figures;
  await fill(view.figures ?? {});
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

poll();
