// The charts, drawn by plotly.js in the colours of the style sheet.

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Plotly reads tags and entities in its labels.
const label = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);

function axis(title, more = {}) {
  return {
    title: { text: label(title), standoff: 6 },
    gridcolor: colour("rule"),
    linecolor: colour("rule"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minexponent: 6,
    fixedrange: matchMedia("(pointer: coarse)").matches, // a finger should scroll the page
    ...more,
  };
}

function draw(node, series, traces, layout) {
  const base = {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: { l: 8, r: 16, t: 22, b: 8 },
    paper_bgcolor: colour("paper"),
    plot_bgcolor: colour("paper"),
    font: { color: colour("quiet"), family: "system-ui, sans-serif", size: 12 },
    showlegend: false,
    uirevision: series, // a zoom outlasts updates, but not a change of series
  };
  Plotly.react(node, traces, { ...base, ...layout }, { displayModeBar: false });
}

// Charts have a size and colours of their own, so a new width, theme or paper needs them drawn again.
function keepDrawn(ruler, redraw) {
  new ResizeObserver(() => requestAnimationFrame(() => redraw(false))).observe(ruler);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw(false));
  for (const event of ["beforeprint", "afterprint"]) {
    addEventListener(event, () => redraw(document.documentElement.classList.toggle("printing", event === "beforeprint")));
  }
}

const line = (x, y, more) => ({
  x, y, mode: "lines", line: { color: colour("curve"), width: 2 }, ...more,
});

const rule = (color, dash, place) => ({ type: "line", line: { color, dash, width: 1.5 }, ...place });
const upright = (x, color) => rule(color, "dash", { yref: "paper", y0: 0, y1: 1, x0: x, x1: x });
const level = (y, color, dash = "dash") => rule(color, dash, { xref: "paper", x0: 0, x1: 1, y0: y, y1: y });
const LEGEND = { showlegend: true, legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" } };

// A legend's entry must fit the chart. Names differ most at their ends, so a long one loses its start.
function fitted(name, node) {
  const [letters, room] = [[...name], Math.floor((node.clientWidth - 130) / 7)];
  return letters.length > room ? `…${letters.slice(1 - room).join("")}` : name;
}

// One curve with its band, or two laid over each other. `limits` are the spec's.
function drawDensities(node, key, curves, { unit, limits = [], adaptive, circle }) {
  const ends = curves.flatMap((curve) => curve.range);
  const width = Math.max(...ends) - Math.min(...ends);
  // A limit that is far off would squeeze the curve.
  const near = limits.filter((at) => at > Math.min(...ends) - width && at < Math.max(...ends) + width);
  ends.push(...near.flatMap((at) => [at - 0.02 * width, at + 0.02 * width]));
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const [traces, heights, masses] = [[], [], []];
  curves.forEach(({ name, density: { x, pdf, low, high }, atoms, steps }, i) => {
    const [color, fillcolor] = i ? [colour("other"), colour("other-band")] : [colour("curve"), colour("band")];
    const edge = { line: { width: 0 }, hoverinfo: "skip", showlegend: false };
    const banded = low.length > 0 && curves.length === 1;
    if (banded) traces.push(line(x, low, edge), line(x, high, { ...edge, fill: "tonexty", fillcolor }));
    traces.push(line(x, pdf, {
      name: label(fitted(name, node)),
      line: { color, width: 2, shape: steps ? "hvh" : "linear" },
      hovertemplate: "density %{y:.3~g} at %{x}<extra></extra>",
      ...(!banded && { fill: "tozeroy", fillcolor }),
    }));
    const inside = atoms.filter(({ value }) => value >= least && value <= most);
    if (inside.length) traces.push({ ...stems(inside, color), name: label(fitted(name, node)), showlegend: !x.length });
    heights.push(...pdf);
    masses.push(...inside.map((atom) => atom.mass));
  });
  const paper = adaptive?.x.length > 0 && heights.length > 0;
  if (paper) {
    const style = { color: colour("quiet"), width: 1.2, dash: "dot" };
    traces.push(line(adaptive.x, adaptive.pdf, { name: "the paper's estimate", line: style, hoverinfo: "skip" }));
  }
  draw(node, key, traces, {
    ...((curves.length > 1 || paper) && LEGEND),
    // Given as `range`, each update would undo the reader's zoom.
    xaxis: axis(unit ?? "", { autorangeoptions: { minallowed: least, maxallowed: most }, showline: true, ...circle }),
    yaxis: axis("density", {
      visible: heights.length > 0,
      // Neither a wide band nor the paper's curve may flatten the density.
      autorangeoptions: { minallowed: 0, ...(heights.length && { clipmax: 1.6 * Math.max(...heights) }) },
    }),
    ...(masses.length && {
      yaxis2: axis("share of the time", {
        overlaying: "y",
        side: heights.length ? "right" : "left",
        range: [0, 1.1 * Math.max(...masses)],
        fixedrange: true,
        tickmode: "auto",
        tickformat: "~%",
        showgrid: !heights.length,
      }),
    }),
    shapes: near.map((at) => upright(at, colour("alarm"))),
    annotations: near.map((x) => caption("limit", colour("alarm"), { x, y: 1, yanchor: "top", xanchor: "left" })),
  });
}

const caption = (text, color, place) => ({ text, font: { color }, yref: "paper", showarrow: false, ...place });

function stems(atoms, color) {
  const masses = atoms.map((atom) => atom.mass);
  return {
    x: atoms.map((atom) => atom.value),
    y: masses,
    yaxis: "y2",
    mode: "markers",
    marker: { color, size: 8 },
    // An error bar down to zero is the stem.
    error_y: { symmetric: false, array: masses.map(() => 0), arrayminus: masses, width: 0, color },
    hovertemplate: "exactly %{x:.10~g} for %{y:.2~p} of the time<extra></extra>",
  };
}

// The place of a time on the axis, and the axis.
function timeAxis(end, zone) {
  if (!isDate(end)) return [(time) => time, axis("seconds", { type: "linear", nticks: 6 })];
  return [(time) => stamp(time, zone), axis(`time in ${zone}`, { type: "date", nticks: 6 })];
}

function drawRecent(node, { report, recent: { start, seconds, values, sent }, limits, unit }, zone) {
  const [whole, xaxis] = timeAxis(report.end, zone);
  // A date is written in whole seconds, and readings may be closer than that.
  const at = (time) => (isDate(time) ? whole(Math.floor(time)) + (time % 1).toFixed(6).slice(1) : time);
  const x = seconds.map((each) => at(start + each));
  const [sentAt, sentValues] = [sent.map((i) => x[i]), sent.map((i) => values[i])];
  const hovertemplate = "%{y} at %{x}<extra></extra>";
  const inside = limits.filter((y) => y >= Math.min(...values) && y <= Math.max(...values));
  draw(node, report.series, [
    line(x, values, { name: "readings", line: { color: colour("curve"), width: 1 }, opacity: 0.6, hovertemplate }),
    line([...sentAt, x.at(-1)], [...sentValues, sentValues.at(-1)], {
      name: "held", line: { color: colour("other"), width: 1.5, shape: "hv" }, hoverinfo: "skip",
    }),
    { x: sentAt, y: sentValues, name: "sent", mode: "markers", marker: { color: colour("other"), size: 6 }, hovertemplate },
  ], { ...LEGEND, xaxis, yaxis: axis(unit ?? ""), shapes: inside.map((y) => level(y, colour("alarm"))) });
}

function drawPast(node, { report, past, changes, drawn_limits: limits, unit, circle }, zone) {
  const [at, xaxis] = timeAxis(report.end, zone);
  // A column for each period, and an empty one for each gap between two.
  const [x, columns] = [[at(past.starts[0])], []];
  past.starts.forEach((start, i) => {
    for (const [end, shares] of [[start, []], [past.ends[i], past.shares[i]]]) {
      // Where clocks go back, an hour's periods would run backwards.
      if (at(end) <= x.at(-1)) continue;
      x.push(at(end));
      columns.push(shares);
    }
  });
  const picture = {
    type: "heatmap",
    x,
    y: past.edges,
    z: past.edges.slice(1).map((_, j) => columns.map((shares) => shares[j] ?? null)),
    zmin: 0,
    zmax: past.darkest,
    colorscale: [[0, colour("paper")], [0.15, colour("pale")], [1, colour("curve")]],
    showscale: false,
    hoverongaps: false,
    hovertemplate: "%{z:.2~p} of the time near %{y:.4~g}<br>%{x}<extra></extra>",
  };
  const times = changes.map(([time]) => at(time));
  const range = [past.edges[0], past.edges.at(-1)];
  const marks = {
    x: times,
    y: times.map(() => range[1]),
    mode: "markers",
    cliponaxis: false,
    marker: { symbol: "triangle-down", size: 11, color: colour("mark") },
    text: changes.map(([, text]) => label(text)),
    hovertemplate: "%{x}<br>%{text}<extra></extra>",
  };
  draw(node, report.series, [picture, marks], {
    xaxis: { ...xaxis, showgrid: false, showline: true, range: [x[0], x.at(-1)] },
    yaxis: axis(unit ?? "", { showgrid: false, range, fixedrange: true, ...circle }),
    shapes: [...times.map((time) => upright(time, colour("mark"))), ...limits.map((y) => level(y, colour("alarm")))],
  });
}

function drawJoint(node, series, { axes: [x, y], pdf }, names) {
  const contour = {
    // Nothing lies between a field's levels.
    type: Math.min(x.length, y.length) > 12 ? "contour" : "heatmap",
    x,
    y,
    z: y.map((_, j) => x.map((_, i) => pdf[i * y.length + j])),
    colorscale: [[0, colour("paper")], [1, colour("curve")]],
    line: { color: colour("curve"), width: 0.5 },
    ncontours: 12,
    showscale: false,
    hovertemplate: "density %{z:.3~g} at %{x}, %{y}<extra></extra>",
  };
  const frame = { showline: true, mirror: true };
  draw(node, series, [contour], { xaxis: axis(names[0], frame), yaxis: axis(names[1], frame) });
}

// Logarithmic, and marked in units that people use.
function durationAxis(title, seconds, round) {
  const [low, high] = [Math.min(...seconds) / 1.7, Math.max(...seconds) * 1.7];
  const inside = round.filter(([tick]) => tick >= low && tick <= high);
  const ticks = inside.filter((_, i) => i % Math.ceil(inside.length / 5) === 0);
  const range = [Math.log10(low), Math.log10(high)];
  const marked = { tickvals: ticks.map(([at]) => at), ticktext: ticks.map(([, text]) => text) };
  return axis(title, { type: "log", range, fixedrange: true, ...marked });
}

function drawInflation(node, { report, repetition: { cadences, factors, texts, allowed, marks }, ticks: round }) {
  const top = 1.5 * Math.max(...factors, allowed);
  const steps = top > 30 ? [10, 100, 1e3, 1e4, 1e5, 1e6] : [5, 10, 20];
  const ticks = [1, allowed, ...steps.filter((tick) => tick > 2 * allowed)];
  const curve = line(cadences, factors, {
    mode: "lines+markers",
    marker: { size: 4 },
    text: texts,
    hovertemplate: "every %{text}: %{y:.3~r} readings are worth one<extra></extra>",
  });
  const colours = { now: colour("ink"), advised: colour("good"), "δ*": colour("mark") };
  // Named in the legend, since labels on lines that are close together would overlap.
  const lines = marks.map(([name, at]) => line([at, at], [0.01, top], {
    name, showlegend: true, hoverinfo: "skip", line: { color: colours[name], width: 1.5, dash: name === "δ*" ? "dot" : "dash" },
  }));
  draw(node, report.series, [{ ...curve, showlegend: false }, ...lines], {
    ...LEGEND,
    xaxis: durationAxis("time between readings", [...cadences, ...marks.map(([, at]) => at)], round),
    yaxis: axis("readings worth one", {
      type: "log",
      range: [Math.log10(0.8 * Math.min(...factors, 1)), Math.log10(top)],
      fixedrange: true,
      tickvals: ticks,
      ticktext: ticks.map(whole),
    }),
    shapes: [level(allowed, colour("quiet"), "dot")],
  });
}

function drawHistory(node, { report, history, ticks }, zone) {
  const [at, xaxis] = timeAxis(report.end, zone);
  const knees = history.map(([, seconds]) => seconds);
  const curve = line(history.map(([time]) => at(time)), knees, {
    mode: "lines+markers",
    marker: { size: 4 },
    text: history.map(([, , text]) => text),
    hovertemplate: "%{text} at %{x}<extra></extra>",
  });
  draw(node, report.series, [curve], { xaxis: { ...xaxis, nticks: 4 }, yaxis: durationAxis("", knees, ticks) });
}
