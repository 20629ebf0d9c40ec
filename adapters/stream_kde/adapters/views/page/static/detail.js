// One series: the advice first, then charts, and the mathematics on demand.

const MOST_SUGGESTED = 30;
const LEAST_READINGS = 20;
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const RANGE_ENDS = ["first-from", "first-to", "second-from", "second-to"];

function showDetail(detail, versus, zone) {
  const { report, history } = detail;
  write(byId("name"), detail.name);
  write(byId("advice"), report.summary[0]);
  fillTerms(byId("figures"), detail.figures);
  write(byId("grounds"), report.summary.slice(1).join(" "));
  fill(byId("open"), detail.incidents.map(([className, sentence]) => element("li", { className }, sentence)));
  fillWith(byId("cautions"), "li", detail.cautions);
  write(byId("knee"), detail.knee);
  write(byId("inflation-note"), detail.repetition.note);
  const latest = isDate(report.end) ? ` The latest is from ${stamp(report.end, zone)}, ${zone}.` : "";
  write(byId("extent"), `${detail.extent}${latest}`);
  fillWith(byId("skipped"), "li", detail.skipped);
  showMathematics(detail);

  // A chart takes its size from its place, so all places are settled first.
  byId("inflation-part").hidden = !detail.repetition.cadences.length;
  byId("history-part").hidden = history.length < 2;
  byId("recent-part").hidden = !detail.recent;
  if (detail.recent) {
    write(byId("recent-note"), detail.recent.note);
    drawRecent(byId("recent"), detail, zone);
  }
  showDistribution(detail, versus);
  showPast(detail, zone);
  if (!byId("inflation-part").hidden) drawInflation(byId("inflation"), detail);
  if (!byId("history-part").hidden) drawHistory(byId("history"), detail, zone);
}

function showDistribution(detail, versus) {
  const { report, marginals } = detail;
  const planar = report.grid?.axes.length === 2;
  byId("joint").hidden = !planar;
  byId("versus-part").hidden = marginals.length !== 1 || fleet.byName.size < 2;
  if (document.activeElement !== byId("versus")) byId("versus").value = versus?.name ?? "";
  const other = marginals.length === 1 && versus?.marginals.length === 1 && versus.name !== detail.name;

  const parts = byId("marginals");
  parts.className = marginals.length > 1 ? "pair" : "";
  while (parts.children.length > marginals.length) {
    Plotly.purge(parts.lastChild.children[1]);
    parts.lastChild.remove();
  }
  while (parts.children.length < marginals.length) {
    const chart = element("div", { className: "chart", role: "img", ariaLabel: "Density" });
    parts.append(element("section", {}, element("h3"), chart, element("dl"), element("dl", { className: "other" })));
  }
  const row = (tag, ...texts) => element("tr", {}, ...texts.map((text) => element(tag, {}, text)));
  const points = report.points.map(({ x, pdf }) => row("td", x.join(", "), pdf));
  fill(byId("points"), points.length ? [row("th", `At (${detail.axes.join(", ")})`, "Density"), ...points] : []);
  write(byId("density-note"), other ? "" : detail.density_note);

  if (planar) drawJoint(byId("joint"), report.series, report.grid, detail.axes);
  marginals.forEach((marginal, i) => {
    const [heading, chart, figures, otherFigures] = parts.children[i].children;
    heading.hidden = marginals.length === 1;
    write(heading, detail.axes[i]);
    fillTerms(figures, marginal.summary);
    fillTerms(otherFigures, other ? versus.marginals[0].summary : []);
    const curves = [{ ...marginal, name: other ? detail.name : "distribution" }];
    const options = { unit: detail.unit, limits: detail.drawn_limits, adaptive: detail.adaptive, circle: detail.circle };
    if (other) {
      curves.push({ ...versus.marginals[0], name: versus.name });
      options.adaptive = null;
      if (versus.unit !== detail.unit) options.unit = [detail, versus].map(({ unit }) => unit ?? "no unit").join(" and ");
      // Two directions are each cut at their own seam, so both are put back on the plain circle.
      if (detail.turn || versus.turn) {
        [detail, versus].forEach(({ turn }, j) => turn && (curves[j] = onCircle(curves[j], turn)));
        Object.assign(options, { circle: {}, limits: detail.limits });
      }
    }
    drawDensities(chart, `${report.series}\n${versus?.name}`, curves, options);
  });
}

const wrapped = (value, [low, high]) => low + ((((value - low) % (high - low)) + high - low) % (high - low));

function onCircle({ name, density: { x, pdf }, atoms }, turn) {
  const points = x.map((at, i) => [wrapped(at, turn), pdf[i]]).sort(([a], [b]) => a - b);
  const density = { x: points.map(([at]) => at), pdf: points.map(([, height]) => height), low: [] };
  return { name, density, atoms: atoms.map((atom) => ({ ...atom, value: wrapped(atom.value, turn) })), range: turn };
}

function showPast(detail, zone) {
  const { past, changes } = detail;
  byId("past-part").hidden = !past;
  fillWith(byId("changes"), "li", changes.map(([time, text]) => `${stamp(time, zone)}: ${text}`).reverse());
  const ranges = past && chosenRanges(detail, zone);
  byId("ranges-part").hidden = !ranges;
  if (past) drawPast(byId("past"), detail, zone);
  if (!ranges) return;
  const curves = ["first range", "second range"].map((name, i) => mixture(past, name, ranges[i]));
  drawDensities(byId("ranges"), detail.report.series, curves, { unit: detail.unit, limits: detail.drawn_limits, circle: detail.circle });
  fillTerms(byId("medians"), mediansOf(curves, detail));
}

// The column at which the second range starts by default: at the latest change, or else halfway.
// Each side needs enough readings to have a distribution, and without such a place there is none.
function usualSplit({ starts, ends, seconds, readings }, changed) {
  const before = (numbers, split) => sum(numbers.slice(0, split));
  const splits = [...starts.keys()].filter((i) => Math.min(before(readings, i), sum(readings.slice(i))) >= LEAST_READINGS);
  const atChange = starts.findIndex((start, i) => (start + ends[i]) / 2 >= changed);
  const offCentre = (split) => Math.abs(before(seconds, split) - sum(seconds) / 2);
  return splits.includes(atChange) ? atChange : splits.sort((a, b) => offCentre(a) - offCentre(b))[0];
}

function chosenRanges({ past, changes }, zone) {
  const [{ starts, ends }, split] = [past, usualSplit(past, changes.at(-1)?.[0])];
  if (!split) return null;
  const [usual, given] = [[starts[0], ends[split - 1], starts[split], ends.at(-1)], place.ranges.split("_").map(parseFloat)];
  const times = RANGE_ENDS.map((id, i) => {
    const [select, choices] = [byId(id), i % 2 ? ends : starts];
    const wanted = Number.isFinite(given[i]) ? given[i] : usual[i];
    fill(select, choices.map((value) => element("option", { value }, stamp(value, zone))));
    select.value = choices.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a));
    return Number(select.value);
  });
  return [times.slice(0, 2), times.slice(2)];
}

// The periods within a range together, each for as long as it was observed.
function mixture({ starts, ends, seconds, readings, edges, centres, shares }, name, [from, to]) {
  const within = (numbers) => numbers.map((each, i) => (starts[i] >= from && ends[i] <= to ? each : 0));
  const [weights, count] = [within(seconds), sum(within(readings))];
  const curve = { name: `${name} is empty`, density: { x: [], pdf: [], low: [] }, atoms: [], range: [edges[0], edges.at(-1)], count };
  if (!sum(weights)) return curve;
  const masses = centres.map((_, j) => sum(weights.map((weight, i) => weight * shares[i][j])) / sum(weights));
  const x = masses.map((_, j) => (edges[j] + edges[j + 1]) / 2);
  const pdf = masses.map((mass, j) => mass / (edges[j + 1] - edges[j]));
  const median = centres[masses.findIndex((_, j) => sum(masses.slice(0, j + 1)) >= sum(masses) / 2)];
  return { ...curve, name, density: { x, pdf, low: [] }, steps: true, median };
}

// A median is known to within a band of the picture, and is written to that.
function mediansOf([first, second], { past: { edges }, unit, turn }) {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(edges[1] - edges[0])), 0), 20);
  const written = (number) => `${number.toFixed(decimals)}${unit ? ` ${unit}` : ""}`;
  const term = ({ median, count }, name) => [
    `median of the ${name} (${whole(count)} reading${count === 1 ? "" : "s"})`,
    median === undefined ? "-" : `about ${written(turn ? wrapped(median, turn) : median)}`,
  ];
  const shift = second.median - first.median;
  const told = Math.min(first.count, second.count) >= LEAST_READINGS && Number.isFinite(shift);
  return [term(first, "first"), term(second, "second"), ["shift", told ? (shift > 0 ? "+" : "") + written(shift) : "too few readings to say"]];
}

function showMathematics({ symbols, cells, paper }) {
  fillTerms(byId("symbols"), symbols);
  write(byId("paper"), paper.join("\n"));
  byId("cells-part").hidden = cells.length < 2;
  const entry = ([text, selected]) => element("td", { className: selected ? "selected" : "" }, text);
  fill(byId("cells"), cells.map((row) => element("tr", {}, ...row.map(entry))));
}

function listenToDetail(adjust, redraw) {
  const box = byId("versus");
  const suggest = () => {
    const found = searched(box.value).slice(0, MOST_SUGGESTED);
    fill(byId("suggestions"), found.map((row) => element("option", { value: row.name })));
  };
  const exact = () => fleet.inNameOrder.find((row) => row.name === box.value);
  box.addEventListener("focus", suggest);
  box.addEventListener("input", () => {
    suggest();
    if (exact() || !box.value) adjust({ versus: exact()?.series ?? null });
  });
  box.addEventListener("keydown", ({ key }) => {
    const row = key === "Enter" && box.value && (exact() ?? bestOf(searched(box.value), box.value));
    if (!row) return;
    box.value = row.name;
    adjust({ versus: row.series });
  });
  byId("range-ends").addEventListener("change", () => {
    adjust({ series: view.detail.report.series, ranges: RANGE_ENDS.map((id) => byId(id).value).join("_") });
    redraw();
  });
}
