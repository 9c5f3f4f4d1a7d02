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
  style: "line" | "thin" | "dashed" | "dots" | "edge";
}

export interface Marker {
  x: number;
  label: string;
  colour: string;
}

/** The first and last x in view. */
export type Range = [number, number];

export interface Lines {
  /** Whole numbers, ascending. */
  xs: number[];
  /** If the first two are edges, a band lies between them. */
  lines: Line[];
  log: boolean;
  /** The xs to shade. */
  shaded?: number[];
  /** Where labels would overlap, the earlier in the list is written. */
  markers?: Marker[];
}

interface Props {
  label: string;
  /** It is drawn again whenever this is a new object. */
  data: Lines;
  hint: string;
  describe: (at: number) => string;
  pick: (at: number) => void;
  range?: Range;
  /** Given a dragged range, or nothing after a double click. */
  zoom?: (range: Range | undefined) => void;
  height?: number;
}

const LEAST_DRAG = 6;
const WIDTHS = { line: 2, thin: 1.25, dashed: 1.25, dots: 0.5, edge: 0.5 };
const WHOLE_STEPS = Array.from({ length: 45 }, (_, at) => ([1, 2, 5][at % 3] ?? 1) * 10 ** Math.floor(at / 3));

/** Lines over steps or over execution order. */
export function Plot({ label, data, hint, describe, pick, range, zoom, height = 230 }: Props) {
  const [box, width] = useWidth();
  const theme = useTheme();
  const [pointed, setPointed] = useState<number | null>(null);
  const latest = useRef({ pick, zoom });
  latest.current = { pick, zoom };
  const [first, last] = range ?? [];

  useLayoutEffect(() => {
    if (!box.current || !width || !theme) return;
    const shown: Range | undefined = first === undefined || last === undefined ? undefined : [first, last];
    const plot = drawn(box.current, data, { width, height, range: shown }, setPointed);
    let pressedAt = 0;
    plot.over.addEventListener("mousedown", (event) => {
      pressedAt = event.clientX;
    });
    plot.over.addEventListener("click", (event) => {
      const isDrag = Math.abs(event.clientX - pressedAt) >= LEAST_DRAG;
      if (!isDrag && event.detail < 2 && typeof plot.cursor.idx === "number") latest.current.pick(plot.cursor.idx);
    });
    plot.over.addEventListener("dblclick", () => latest.current.zoom?.(undefined));
    plot.hooks.setSelect = [
      ({ select: { left, width: dragged } }) => {
        const [from, to] = [Math.round(plot.posToVal(left, "x")), Math.round(plot.posToVal(left + dragged, "x"))];
        plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
        if (dragged >= LEAST_DRAG) latest.current.zoom?.([Math.max(0, from), Math.max(0, to)]);
      },
    ];
    return () => plot.destroy();
  }, [box, data, width, height, theme, first, last]);

  const at = pointed !== null && pointed < data.xs.length ? pointed : null;
  return (
    <div class="plot">
      <div ref={box} role="img" aria-label={label} data-range={range?.join(" ")} style={{ height: `${height}px` }} />
      <p class={at === null ? "readout muted" : "readout"}>{at === null ? hint : describe(at)}</p>
    </div>
  );
}

interface Frame {
  width: number;
  height: number;
  range?: Range;
}

function drawn(parent: HTMLElement, data: Lines, frame: Frame, point: (at: number | null) => void): uPlot {
  const { width, height, range } = frame;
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
    const dotted = dots || ((style === "line" || style === "thin") && xs.length < 60);
    return {
      stroke,
      width: WIDTHS[style],
      dash: style === "dashed" ? [5, 4] : undefined,
      paths: dots ? () => null : undefined,
      points: { show: dotted, size: xs.length > 400 ? 4 : 6, fill: stroke, filter: dotted ? null : isolated },
    };
  });
  const options: uPlot.Options = {
    width,
    height,
    padding: [20, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: LEAST_DRAG } },
    scales: { x: { time: false, range: [(range?.[0] ?? xs[0] ?? 0) - 0.5, (range?.[1] ?? xs.at(-1) ?? 0) + 0.5] } },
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
  const isGap = (from: number, way: number): boolean => {
    let at = from + way;
    while (at >= 0 && at < values.length && values[at] === undefined) at += way;
    return values[at] == null;
  };
  return values.flatMap((each, at) => (each != null && isGap(at, -1) && isGap(at, 1) ? at : []));
}

function annotate(plot: uPlot, { shaded = [], markers = [] }: Lines): void {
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
  pen.font = `600 ${11 * ratio}px ${colour("sans")}`;
  [pen.textAlign, pen.textBaseline] = ["center", "bottom"];
  const written: Range[] = [];
  for (const { x: at, label, colour: name } of markers.filter(({ x }) => inside(x))) {
    const [x, half] = [xOf(at), pen.measureText(label).width / 2 + 4 * ratio];
    const middle = Math.min(Math.max(x, half), pen.canvas.width - half);
    pen.fillStyle = colour(name);
    pen.fillRect(Math.round(x - ratio / 2), area.top - 3 * ratio, ratio, area.height + 3 * ratio);
    if (written.some(([left, right]) => left < middle + half && middle - half < right)) continue;
    written.push([middle - half, middle + half]);
    pen.fillText(label, middle, area.top - 5 * ratio);
  }
  pen.restore();
}
