// Puts the page together: the address chooses a view, and each poll updates it.

import { byId, h, patch } from "./lib/dom.js";
import { Monitor } from "./lib/monitor.js";
import { currentPlace } from "./lib/places.js";
import { badge, notice } from "./lib/widgets.js";
import { KeyDialog } from "./views/key-dialog.js";
import { ModelPage } from "./views/model.js";
import { navigation } from "./views/navigation.js";
import { overview } from "./views/overview.js";

const CONNECTIONS = {
  live: ["Live", "good"],
  gone: ["Offline", "bad"],
  locked: ["Locked", "warn"],
};

const monitor = new Monitor(render);
const keyDialog = new KeyDialog(monitor);
let modelPage = null;

function render() {
  if (!monitor.connection) return;
  const { summary } = monitor;
  const place = currentPlace();
  document.title = `${place.model ?? "Overview"} · jitserve`;
  document.body.dataset.connection = monitor.connection;
  patch(byId("connection"), badge(...CONNECTIONS[monitor.connection]));
  patch(byId("release"), summary?.release);
  patch(byId("trouble"), trouble());
  patch(byId("navigation"), navigation(summary?.models ?? [], place));
  keyDialog.update();
  renderView(place, summary);
}

function renderView(place, summary) {
  const model = summary?.models.find((each) => each.name === place.model);
  if (modelPage && modelPage.name !== model?.name) {
    modelPage.close();
    modelPage = null;
  }
  if (model) {
    if (!modelPage) {
      modelPage = new ModelPage(model.name, monitor);
      byId("view").replaceChildren(modelPage.element);
    }
    modelPage.update(model, place.tab);
  } else if (summary && place.model !== undefined) {
    patch(byId("view"), notice("warn", `This server has no model named ${place.model}.`));
  } else {
    patch(byId("view"), summary && overview(summary, monitor.history));
  }
}

function trouble() {
  if (monitor.connection === "gone") {
    return notice("bad", h("strong", "The server is not answering."), " Trying again…");
  }
  return monitor.connection === "locked" && notice("warn", "This server needs an API key.");
}

addEventListener("hashchange", () => {
  const earlier = modelPage;
  render();
  if (modelPage === earlier) return;
  scrollTo(0, 0);
  byId("main").focus({ preventScroll: true });
});
// A file that misses its target would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
addEventListener("drop", (event) => modelPage?.offer([...event.dataTransfer.files]));
addEventListener("paste", (event) => modelPage?.offer([...event.clipboardData.files]));
byId("skip").onclick = () => byId("main").focus();
monitor.start();
