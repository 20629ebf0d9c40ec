// The list of series, by device. However many there are, the document holds one page of them.

const PAGE_SIZE = 100;
const collator = new Intl.Collator(undefined, { numeric: true });
// `now` is the service's time, or the end of a recording.
const fleet = { byName: new Map(), inNameOrder: [], devices: {}, now: 0 };
const list = { order: [], lines: new Map() };

const KINDS = {
  slowed: (row) => row.slowed,
  incidents: (row) => row.incidents.length > 0,
  silent: (row) => row.silent,
};
const tagsOf = (row) => [...row.incidents, ...(row.silent ? [{ kind: "silent", severity: "silent" }] : [])];

// Ages tick, so they alone are worded here. In a recording they count back from its end.
function ageOf(time) {
  if (time === null) return "-";
  const seconds = fleet.now - time;
  if (seconds < 2) return embedded ? "at the end" : "just now";
  const units = [["days", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size);
  return `${whole(Math.round(seconds / size))} ${unit} ${embedded ? "earlier" : "ago"}`;
}

function takeRows(rows, all) {
  const known = all ? new Map() : fleet.byName;
  const before = known.size;
  for (const row of rows) known.set(row.series, Object.assign(fleet.byName.get(row.series) ?? {}, row));
  fleet.byName = known;
  if (all || known.size > before) {
    fleet.inNameOrder = [...known.values()].sort((a, b) => collator.compare(a.name, b.name));
    fleet.withFields = new Set(fleet.inNameOrder.filter((row) => row.series.includes("/.")).map((row) => row.device));
  }
  // A message's field `value` is named by its topic alone, and belongs with the other fields.
  for (const row of all || known.size > before ? fleet.inNameOrder : rows.map(({ series }) => known.get(series))) {
    if (fleet.withFields.has(row.name)) Object.assign(row, { device: row.name, field: "value" });
  }
}

// People type neither accents nor the dot that marks a field.
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("/.", "/").toLowerCase();

function searched(text) {
  const words = folded(text).split(/\s+/).filter(Boolean);
  return fleet.inNameOrder.filter((row) => {
    const known = words.length && `${(row.folded ??= folded(row.name))} ${row.action} ${tagsOf(row).map((tag) => tag.kind)}`;
    return words.every((word) => known.includes(word));
  });
}

// The first row in which every word stands whole, so that "tank1" means tank1 before tank14.
function bestOf(rows, text) {
  const parts = (name) => folded(name).split(/[^\p{L}\p{N}]+/u).filter(Boolean);
  const wanted = parts(text);
  return rows.find((row) => wanted.every((word) => parts(row.name).includes(word))) ?? rows[0];
}

// A device stands where its first series would.
function arranged() {
  const rows = searched(place.search).filter(Object.hasOwn(KINDS, place.only) ? KINDS[place.only] : () => true);
  const [key, sign] = place.sort.startsWith("-") ? [place.sort.slice(1), -1] : [place.sort, 1];
  // What is unknown comes last either way.
  const byKey = (a, b) => (a[key] === null) - (b[key] === null) || sign * (a[key] - b[key]);
  if (key !== "name") rows.sort(byKey);
  else if (sign < 0) rows.reverse();
  return [...Map.groupBy(rows, (row) => row.device).values()].flat();
}

// While the reader is among the rows, or a series covers them, news changes their figures but not their places.
function arrange({ asked }) {
  const rows = arranged();
  if (asked || !list.order.length || !byId("rows").matches(":hover, :focus-within, .covered *")) {
    list.order = rows;
  } else {
    list.order = [...new Set([...list.order.filter((row) => fleet.byName.has(row.series)), ...rows])];
  }
}

function showList(chosen) {
  const pages = Math.max(Math.ceil(list.order.length / PAGE_SIZE), 1);
  const page = Math.max(Math.min(parseInt(place.page) || 0, pages - 1), 0);
  const first = page * PAGE_SIZE;
  const shown = list.order.slice(first, first + PAGE_SIZE);
  // One row takes the Tab key, and the arrows move between rows.
  const stop = shown.find((row) => row.series === chosen) ?? shown[0];
  const lines = new Map();
  shown.forEach((row, i) => {
    const follows = shown[i - 1]?.device === row.device;
    const grouped = row.device !== "" && (follows || shown[i + 1]?.device === row.device);
    if (grouped && !follows) lines.set(i, deviceLine(list.lines.get(i), row.device));
    lines.set(row.series, seriesLine(list.lines.get(row.series), row, { grouped, chosen, stop }));
  });
  // Lines are reused, so an update takes away neither the focus nor a click that is under way.
  const body = byId("rows");
  for (const [key, line] of list.lines) if (!lines.has(key)) line.remove();
  [...lines.values()].forEach((line, i) => line === body.rows[i] || body.insertBefore(line, body.rows[i] ?? null));
  list.lines = lines;

  const range = pages > 1 ? `${whole(first + 1)} to ${whole(first + shown.length)} of ` : "";
  const none = fleet.byName.size ? "No series matches." : "Waiting for readings.";
  write(byId("count"), shown.length ? `${range}${whole(list.order.length)} series` : none);
  Object.assign(byId("previous"), { hidden: pages === 1, disabled: page === 0, value: page - 1 });
  Object.assign(byId("next"), { hidden: pages === 1, disabled: page === pages - 1, value: page + 1 });
  for (const heading of byId("list").tHead.rows[0].cells) {
    const { key } = heading.dataset;
    heading.setAttribute("aria-sort", { [key]: "ascending", [`-${key}`]: "descending" }[place.sort] ?? "none");
  }
}

// Turn to the page that holds a series, and scroll to its line.
function reveal(series, adjust) {
  const index = list.order.findIndex((row) => row.series === series);
  if (index < 0) return null;
  if (!list.lines.has(series)) adjust({ page: String(Math.floor(index / PAGE_SIZE)) });
  list.lines.get(series)?.scrollIntoView({ block: "nearest" });
  return list.lines.get(series);
}

function deviceLine(line, device) {
  line ??= element("tr", { className: "device" }, element("th", { colSpan: 6 }, element("bdi"), " ", element("span")));
  write(line.querySelector("bdi"), device);
  write(line.querySelector("span"), Object.hasOwn(fleet.devices, device) ? fleet.devices[device] : "");
  return line;
}

function seriesLine(line, row, { grouped, chosen, stop }) {
  line ??= element(
    "tr", {},
    element("td", {}, element("a"), " ", element("span")),
    ...Array.from({ length: 5 }, () => element("td")),
  );
  const [{ firstChild: link, lastChild: tags }, ...cells] = line.cells;
  const name = grouped ? row.field : row.name;
  if (link.textContent !== name) link.replaceChildren(...name.split(/(?<=[/_])/).flatMap((part) => [part, element("wbr")]));
  Object.assign(link, { href: addressOf({ series: row.series, ranges: row.series === chosen ? place.ranges : "" }), title: row.name, tabIndex: row === stop ? 0 : -1 });
  fill(tags, tagsOf(row).map(({ kind, severity }) => element("span", { className: `tag ${severity}` }, kind)));
  [row.action, ...row.figures, ageOf(row.heard)].forEach((text, i) => write(cells[i], text));
  line.className = `series ${grouped ? "grouped" : ""} ${row.slowed ? "slows" : ""}`;
  line.setAttribute("aria-current", row.series === chosen);
  return line;
}

function listenToList(adjust) {
  const search = byId("search");
  search.addEventListener("input", () => adjust({ search: search.value, page: "0" }));
  search.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowDown") byId("rows").querySelector("a")?.focus();
    const best = key === "Enter" && bestOf(list.order, search.value);
    const link = best && reveal(best.series, adjust)?.querySelector("a");
    if (!link) return;
    link.focus();
    link.click();
  });
  for (const button of [byId("previous"), byId("next")]) {
    button.addEventListener("click", () => {
      adjust({ page: button.value });
      search.scrollIntoView({ block: "nearest" });
    });
  }
  for (const heading of byId("list").tHead.rows[0].cells) {
    const { key } = heading.dataset;
    const [usual, other] = key === "saving" ? [`-${key}`, key] : [key, `-${key}`];
    heading.addEventListener("click", () => adjust({ sort: place.sort === usual ? other : usual, page: "0" }));
  }
  byId("rows").addEventListener("click", ({ target }) => {
    if (!target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
  });
  byId("rows").addEventListener("keydown", (event) => {
    const links = [...byId("rows").querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    (links[links.indexOf(event.target) + step] ?? (step < 0 ? search : event.target)).focus();
  });
  byId("download").addEventListener("click", download);
}

// Every row that the search leaves, unrounded, with times in UTC.
function download() {
  // A spreadsheet would take a name such as =A1 or -5 for a formula.
  const text = (name) => `"${name.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const time = (seconds) => (isDate(seconds) ? new Date(1000 * seconds).toISOString() : seconds);
  const columns = {
    series: (row) => text(row.name),
    device: (row) => text(row.device),
    advice: (row) => text(row.action),
    interval: (row) => row.interval,
    saving: (row) => row.saving,
    spacing: (row) => row.spacing,
    delta_star: (row) => row.delta_star,
    last_heard: (row) => time(row.heard),
    silent: KINDS.silent,
    incidents: (row) => text(row.incidents.map((each) => each.kind).join(" ")),
    last_change: (row) => time(row.incidents.find((each) => each.kind === "change")?.since ?? null),
  };
  const lines = [Object.keys(columns), ...arranged().map((row) => Object.values(columns).map((cell) => cell(row)))];
  // The byte-order mark tells Excel that it is UTF-8.
  const file = new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" });
  const link = element("a", { href: URL.createObjectURL(file), download: "stream-kde.csv" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
