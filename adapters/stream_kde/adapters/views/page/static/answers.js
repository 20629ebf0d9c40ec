// The three answers at the top: what to do and what it saves, the open incidents, and what is silent.

const MOST_NAMED = 3;
const SEVERITIES = ["info", "warning", "critical"];
const worseFirst = (a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity) || b.since - a.since;

function showAnswers({ total, relay }, zone) {
  const counted = {};
  for (const [kind, applies] of Object.entries(KINDS)) {
    counted[kind] = fleet.inNameOrder.filter(applies);
    const button = byId(kind).querySelector("button");
    button.setAttribute("aria-pressed", place.only === kind);
    button.disabled = !counted[kind].length && place.only !== kind;
    byId(kind).classList.toggle("some", counted[kind].length > 0);
  }
  const say = (kind, text) => write(byId(kind).querySelector("button"), text);
  const slowed = `${whole(counted.slowed.length)} of ${whole(fleet.byName.size)} series can be slowed`;
  say("slowed", relay?.[0] ?? slowed);
  write(byId("total"), relay?.[1] ?? total);
  write(byId("otherwise"), relay ? `At the devices, ${slowed}.` : "");

  const incidents = counted.incidents.flatMap((row) => row.incidents.map((each) => ({ ...each, row }))).sort(worseFirst);
  say("incidents", `${whole(incidents.length || "No")} open incident${incidents.length === 1 ? "" : "s"}`);
  nameFirst("incidents", incidents);
  write(byId("unwatched"), unwatched(zone));

  const silent = counted.silent.map((row) => ({ row, since: row.heard })).sort((a, b) => b.since - a.since);
  say("silent", `${whole(silent.length || "No")} series ${silent.length > 1 ? "are" : "is"} silent`);
  nameFirst("silent", silent);
  write(byId("unheard"), silent.length ? "" : "None is overdue by its own habits.");
}

// "No open incidents" says little of a series whose usual behaviour is not known yet.
function unwatched(zone) {
  const young = fleet.inNameOrder.filter((row) => !row.watched);
  if (!young.length) return fleet.byName.size ? "Every series is watched." : "";
  const until = young.reduce((latest, row) => Math.max(latest, row.watched_from ?? -Infinity), -Infinity);
  const when = until > fleet.now ? `, until about ${stamp(until, zone)}` : "";
  return `${whole(young.length)} of ${whole(fleet.byName.size)} series ${young.length > 1 ? "are" : "is"} not fully watched yet${when}.`;
}

function nameFirst(kind, entries) {
  const first = entries.slice(0, MOST_NAMED);
  const items = byId(kind).querySelector("ul");
  // The ages tick, and a link must keep the focus meanwhile.
  const names = JSON.stringify(first.map(({ row }) => row.series));
  if (items.dataset.names !== names) {
    items.dataset.names = names;
    items.replaceChildren(...first.map(({ row }) => element("li", {}, element("a", {}, row.name), element("span"), element("small"))));
  }
  first.forEach(({ row, since, severity = "", sentence = "" }, i) => {
    const [link, age, what] = items.children[i].children;
    items.children[i].className = severity;
    link.href = addressOf({ series: row.series, ranges: "" });
    write(age, ageOf(since));
    write(what, sentence);
  });
}

function listenToAnswers(adjust) {
  for (const kind of Object.keys(KINDS)) {
    const toggle = () => adjust({ only: place.only === kind ? "" : kind, page: "0" });
    byId(kind).querySelector("button").addEventListener("click", toggle);
  }
}
