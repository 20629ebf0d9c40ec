// Where the reader is. All of it is in the address, so it outlasts a reload and can be bookmarked.

const DEFAULT_PLACE = { series: null, versus: null, ranges: "", search: "", only: "", sort: "-saving", page: "0", zone: "" };
const place = {};

function readPlace() {
  Object.assign(place, DEFAULT_PLACE, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
}

function addressOf(changes) {
  const given = Object.entries({ ...place, ...changes }).filter(([key, value]) => value !== DEFAULT_PLACE[key]);
  // An empty fragment would scroll to the top.
  return `#${new URLSearchParams(given.length ? given : { page: "0" })}`;
}

// Unlike following a link, this adds nothing for Back to undo.
function adjustPlace(changes) {
  history.replaceState(null, "", addressOf(changes));
  Object.assign(place, changes);
}
