// Where the content comes from, the file itself or the service, and what follows from a move.

const POLL_MS = 1000;
const OVERDUE_MS = 2500;
const TIMEOUT_MS = 20000;
const embedded = JSON.parse(byId("content").textContent || "null");
let chartsLoaded;
const narrow = matchMedia("screen and (max-width: 64rem)");
const view = { title: "", total: "", relay: null, zone: "UTC", fallback: null, detail: null, versus: null, asked: 0 };
const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const chosen = () => place.series ?? view.fallback;
const zone = () => byId("zone").value;

// The list waits neither for the charts' library nor for a file's details, which come last in it.
const documentLoaded = new Promise((resolve) => addEventListener("load", resolve));

function loadCharts() {
  if (embedded) return documentLoaded;
  chartsLoaded ??= new Promise((onload, reject) => {
    const onerror = () => reject((chartsLoaded = null));
    document.head.append(element("script", { src: "plotly.min.js", onload, onerror }));
  });
  return chartsLoaded;
}

async function fetched(path, query) {
  const address = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

async function detailOf(series) {
  if (!fleet.byName.has(series)) return null;
  if (!embedded) return fetched("detail", { series });
  await documentLoaded;
  const packed = byId("details").children[embedded.rows.findIndex((row) => row.series === series)].text;
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function loadDetail() {
  const [series, turn] = [chosen(), ++view.asked];
  const name = fleet.byName.get(series)?.name;
  // One series must never stand under another's address, however long the answer takes.
  if (view.detail?.report.series !== series) {
    view.detail = null;
    write(byId("notice"), name === undefined ? "" : `Loading ${name}…`);
    redraw();
  }
  const details = await Promise.all([detailOf(series), detailOf(place.versus), loadCharts()]).catch(() => null);
  if (turn !== view.asked) return;
  if (details) [view.detail, view.versus] = details;
  const missing = series !== null && name === undefined ? "There is no series of that name." : "";
  write(byId("notice"), details ? missing : `The latest report on ${name} could not be loaded.`);
  redraw();
}

function redraw() {
  byId("detail").hidden = !view.detail;
  if (view.detail && byId("detail").clientWidth) showDetail(view.detail, view.versus, zone());
}

function showFleet({ asked }) {
  arrange({ asked });
  if (!fleet.byName.has(view.fallback)) view.fallback = list.order[0]?.series ?? null;
  showList(chosen());
  const zones = [...new Set([view.zone, ownZone, "UTC"])];
  fill(byId("zone"), zones.map((value) => element("option", { value }, narrow.matches ? value : `Times in ${value}`)));
  byId("zone").value = zones.includes(place.zone) ? place.zone : view.zone;
  showAnswers(view, zone());
  byId("back").href = addressOf({ series: null, ranges: "" });
  document.title = [fleet.byName.get(place.series)?.name, view.title, "stream-kde"].filter(Boolean).join(" · ");
}

function take(news) {
  Object.assign(view, { title: news.title, total: news.total ?? view.total, relay: news.relay, zone: news.zone ?? ownZone });
  Object.assign(fleet, { now: news.now, devices: news.devices ?? fleet.devices });
  const first = !fleet.byName.size;
  takeRows(news.rows, news.whole);
  write(byId("title"), news.title);
  showFleet({ asked: false });
  if (first) reveal(place.series, adjust);
  byId("reading").hidden = !news.notes.length;
  write(byId("reading").firstChild, news.notes_title);
  fillWith(byId("reading").lastChild, "li", news.notes);
  return news.whole || news.rows.some(({ series }) => series === chosen() || series === place.versus);
}

function showLink(text, good) {
  write(byId("link"), text);
  byId("link").className = good ? "live" : "trouble";
}

async function follow() {
  const unanswered = () => showLink("Service not answering: figures may be old", false);
  for (let cursor = ""; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    if (document.hidden && cursor) continue;
    const overdue = setTimeout(unanswered, OVERDUE_MS);
    const news = await fetched("rows", { cursor }).catch(unanswered);
    if (news) {
      showLink(news.connected ? "Live" : "Broker not connected", news.connected);
      cursor = news.cursor;
      if (take(news) || byId("notice").textContent) await loadDetail().catch(reportError);
    }
    clearTimeout(overdue);
  }
}

// On a narrow screen the detail lies over the list, which so keeps its place.
function showPane() {
  const covered = narrow.matches && place.series !== null;
  document.body.classList.toggle("covered", covered);
  byId("answers").inert = document.querySelector("nav").inert = covered;
}

function move() {
  const before = place.series;
  const listed = () => [place.search, place.only, place.sort].join("\n");
  const listedBefore = listed();
  readPlace();
  byId("search").value = place.search;
  // On the way back the list is still covered, so it does not sort itself before the focus is in it.
  showFleet({ asked: listed() !== listedBefore });
  showPane();
  if (place.series !== before) {
    const pane = document.querySelector("article");
    pane.scrollTop = 0;
    const focus = place.series === null ? list.lines.get(before)?.querySelector("a") : pane;
    if (narrow.matches) focus?.focus({ preventScroll: true });
  }
  loadDetail();
}

function adjust(changes) {
  adjustPlace(changes);
  showFleet({ asked: true });
  if ("versus" in changes || "zone" in changes) loadDetail();
}

addEventListener("hashchange", move);
narrow.addEventListener("change", showPane);
keepDrawn(byId("ruler"), redraw);
byId("zone").addEventListener("change", () => adjust({ zone: zone() }));
listenToAnswers(adjust);
listenToList(adjust);
listenToDetail(adjust, redraw);
readPlace();
byId("search").value = place.search;
showPane();
if (embedded) {
  take(embedded);
  loadDetail();
} else {
  follow();
}
