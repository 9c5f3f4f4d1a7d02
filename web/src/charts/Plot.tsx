import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { useTheme } from "../shell/theme";
import { colour } from "./colours";
import { labelsOf, scaleOf } from "./scale";
import { useWidth } from "./width";
import "uplot/dist/uPlot.min.css";
import "./charts.css";

export interface Line {
  /** Null breaks the line, and undefined is bridged. */
  values: (number | null | undefined)[];
  /** One of the theme's. */
  colour: string;
  style: "line" | "dashed" | "dots" | "edge";
}

export interface Lines {
  /** Whole numbers, ascending. */
  xs: number[];
  /** If the first two are edges, a band lies between them. */
  lines: Line[];
  log: boolean;
  /** The xs to shade. */
  shaded?: number[];
  marker?: { x: number; label: string; colour: string };
}

interface Props {
  label: string;
  /** It is drawn again whenever this is a new object. */
  data: Lines;
  hint: string;
  describe: (at: number) => string;
  pick: (at: number) => void;
}

const HEIGHT = 230;
const WHOLE_STEPS = Array.from({ length: 45 }, (_, at) => ([1, 2, 5][at % 3] ?? 1) * 10 ** Math.floor(at / 3));

/** Lines over steps or over execution order. */
export function Plot({ label, data, hint, describe, pick }: Props) {
  const [box, width] = useWidth();
  const theme = useTheme();
  const [pointed, setPointed] = useState<number | null>(null);
  const picker = useRef(pick);
  picker.current = pick;

  useLayoutEffect(() => {
    if (!box.current || !width || !theme) return;
    const plot = drawn(box.current, data, width, setPointed);
    plot.over.addEventListener("click", () => {
      if (typeof plot.cursor.idx === "number") picker.current(plot.cursor.idx);
    });
    return () => plot.destroy();
  }, [box, data, width, theme]);

  const at = pointed !== null && pointed < data.xs.length ? pointed : null;
  return (
    <div class="plot">
      <div ref={box} role="img" aria-label={label} style={{ height: `${HEIGHT}px` }} />
      <p class={at === null ? "readout muted" : "readout"}>{at === null ? hint : describe(at)}</p>
    </div>
  );
}

function drawn(parent: HTMLElement, data: Lines, width: number, point: (at: number | null) => void): uPlot {
  const { xs, lines, log } = data;
  const scale = scaleOf(
    lines.flatMap((each) => each.values.map((value) => value ?? null)),
    log,
  );
  const axis: uPlot.Axis = {
    font: `11px ${colour("sans")}`,
    stroke: colour("muted"),
    grid: { stroke: colour("faint"), width: 1 },
    ticks: { show: false },
  };
  const series = lines.map(({ style, colour: name }): uPlot.Series => {
    const [stroke, dots] = [colour(name), style === "dots"];
    const dotted = dots || (style === "line" && xs.length < 60);
    return {
      stroke,
      width: style === "line" ? 2 : style === "dashed" ? 1.25 : 0.5,
      dash: style === "dashed" ? [5, 4] : undefined,
      paths: dots ? () => null : undefined,
      points: { show: dotted, size: xs.length > 400 ? 4 : 6, fill: stroke, filter: dotted ? null : isolated },
    };
  });
  const options: uPlot.Options = {
    width,
    height: HEIGHT,
    padding: [20, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false } },
    scales: { x: { time: false, range: (_, low, high) => [low - 0.5, high + 0.5] } },
    axes: [
      { ...axis, size: 26, gap: 6, incrs: WHOLE_STEPS, grid: { show: false } },
      {
        ...axis,
        size: (_, labels) => 22 + 7 * Math.max(6, ...(labels ?? []).map((each) => each.length)),
        space: scale.increments ? 8 : 32,
        incrs: scale.increments,
        values: (_, places) => labelsOf(scale, places),
      },
    ],
    series: [{}, ...series],
    bands: lines[0]?.style === "edge" ? [{ series: [1, 2], fill: colour("band") }] : [],
    hooks: { drawAxes: [(plot) => annotate(plot, data)], setCursor: [(plot) => point(plot.cursor.idx ?? null)] },
  };
  const placed = lines.map((each) => each.values.map((value) => (value === undefined ? value : scale.place(value))));
  return new uPlot(options, [xs, ...placed], parent);
}

/** A point between two gaps has no line to show it. */
function isolated(plot: uPlot, series: number): number[] {
  const values = [...(plot.data[series] ?? [])];
  return values.flatMap((each, at) => (each != null && values[at - 1] == null && values[at + 1] == null ? at : []));
}

function annotate(plot: uPlot, { shaded = [], marker }: Lines): void {
  const { ctx: pen, bbox: area } = plot;
  const ratio = devicePixelRatio;
  const xOf = (x: number) => plot.valToPos(x, "x", true);
  const inside = (x: number) => xOf(x) >= area.left && xOf(x) <= area.left + area.width;
  const breadth = Math.max(3 * ratio, xOf(1) - xOf(0));
  pen.save();
  for (const [name, top, height] of [
    ["fault-wash", area.top, area.height],
    ["fault-mark", area.top, 4 * ratio],
  ] as const) {
    pen.fillStyle = colour(name);
    for (const x of shaded.filter(inside)) pen.fillRect(Math.floor(xOf(x) - breadth / 2), top, breadth + 1, height);
  }
  if (marker && inside(marker.x)) {
    const x = xOf(marker.x);
    pen.fillStyle = colour(marker.colour);
    pen.fillRect(Math.round(x - ratio / 2), area.top - 3 * ratio, ratio, area.height + 3 * ratio);
    pen.font = `600 ${11 * ratio}px ${colour("sans")}`;
    [pen.textAlign, pen.textBaseline] = ["center", "bottom"];
    const half = pen.measureText(marker.label).width / 2;
    pen.fillText(marker.label, Math.min(Math.max(x, half), pen.canvas.width - half), area.top - 5 * ratio);
  }
  pen.restore();
}
