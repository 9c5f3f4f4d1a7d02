import { useMemo } from "preact/hooks";
import type { Curve, Float } from "../api/types";
import { type Line, type Lines, type Marker, Plot, type Range } from "../charts/Plot";
import type { Address } from "../shell/address";
import { counted, figure } from "../text/numbers";
import { capital } from "../text/words";
import { Choice } from "../ui/controls";
import { Empty } from "../ui/States";
import "./curves.css";

const CURVES = { loss: "Loss", grad_norm: "Gradient norm", lr: "Learning rate", seconds: "Step time in seconds" };
type Name = keyof typeof CURVES;

const SCALES = ["automatic", "linear", "log"] as const;
const scaleOf = (address: Address) => address.choice("scale", SCALES) ?? "automatic";
/** Positive values that differ by more than this factor get a log scale, or one spike would flatten the rest. */
const WIDE = 100;

/** One run, or one attempt. */
export interface Trace {
  label: string;
  colour: string;
  dashed?: boolean;
  rows: Curve[];
}

interface Props {
  /** They are drawn again whenever either is a new object. */
  traces: Trace[];
  markers?: Marker[];
  address: Address;
  pick?: (step: number) => void;
}

/** The steps that the address zooms in on. */
export function stepsOf(address: Address): { first_step?: number; last_step?: number } {
  return { first_step: address.whole("first_step"), last_step: address.whole("last_step") };
}

export function CurveTools({ address }: { address: Address }) {
  const isZoomed = Object.values(stepsOf(address)).some((step) => step !== undefined);
  return (
    <>
      {isZoomed && (
        <a class="button" href={address.with({ first_step: null, last_step: null })}>
          Show all steps
        </a>
      )}
      <Choice
        label="Scale"
        value={scaleOf(address)}
        among={SCALES.map((scale) => [scale, capital(scale)])}
        set={(scale) => address.set({ scale })}
      />
    </>
  );
}

/** A small plot for each of the curves that any trace has. */
export function CurvePlots({ traces, markers, address, pick }: Props) {
  const scale = scaleOf(address);
  const plots = useMemo(() => {
    const names = (Object.keys(CURVES) as Name[]).filter((name) => traces.some((trace) => hasCurve(trace, name)));
    const xs = [...new Set(traces.flatMap((trace) => trace.rows.map((row) => row.step)))].sort((a, b) => a - b);
    const byStep = traces.map((trace) => new Map(trace.rows.map((row) => [row.step, row])));
    const rows = byStep.map((own) => xs.map((step) => own.get(step)));
    return names.map((name) => {
      const drawn = linesOf(name, traces, rows);
      const log = scale === "automatic" ? name !== "lr" && isWide(drawn.lines) : scale === "log";
      return { name, rows, data: { ...drawn, xs, log, markers } };
    });
  }, [traces, markers, scale]);
  const zoom = (range?: Range) => location.assign(address.with({ first_step: range?.[0], last_step: range?.[1] }));
  const solid = traces.filter(({ dashed }) => !dashed);
  const only = solid.length === 1 ? solid[0] : undefined;
  if (!plots.length) return <Empty title="These steps show no loss, gradient norm, learning rate or time" />;
  return (
    <div class="curves">
      {plots.map(({ name, rows, data }) => (
        <section key={name} aria-label={CURVES[name]}>
          <h3>
            {CURVES[name]}
            {data.log && ", log scale"}
            {data.log && data.lines.some(({ values }) => values.some((value) => Number(value) < 0)) && ", absolute"}
          </h3>
          <Plot
            label={`${CURVES[name]} over steps`}
            data={data}
            height={170}
            hint={only && hasCurve(only, name) ? extentOf(name, only.rows) : "Drag to zoom in."}
            describe={(at) => {
              const values = traces.flatMap(({ label }, trace) => {
                const text = textOf(name, rows[trace]?.[at]);
                return text ? `${traces.length > 1 ? `${label} ` : ""}${text}` : [];
              });
              return `Step ${data.xs[at]}: ${values.join("; ")}`;
            }}
            pick={(at) => pick?.(data.xs[at] ?? 0)}
            range={address.zoom("step").range}
            zoom={zoom}
          />
        </section>
      ))}
    </div>
  );
}

const hasCurve = (trace: Trace, name: Name) => trace.rows.some((row) => row[name] !== null);
const numberOf = (value?: Float | null) => (value === null || value === undefined ? undefined : Number(value));
const isSpread = (row?: Curve) => row !== undefined && row.loss_low !== row.loss_high;

function isWide(lines: Line[]): boolean {
  const values = lines.flatMap((line) => line.values).filter((value): value is number => Number.isFinite(value));
  const lowest = Math.min(...values);
  return lowest > 0 && Math.max(...values) > WIDE * lowest;
}

function linesOf(name: Name, traces: Trace[], rows: (Curve | undefined)[][]): Pick<Lines, "lines" | "shaded"> {
  const [first = []] = rows;
  const line = (own: typeof first, column: keyof Curve, style: Line["style"], colour: string): Line => ({
    style,
    colour,
    values: own.map((row) => numberOf(row?.[column] as Float | null | undefined)),
  });
  const hasBand = name === "loss" && traces.length === 1 && first.some(isSpread);
  const band = hasBand ? (["loss_high", "loss_low"] as const).map((end) => line(first, end, "edge", "accent")) : [];
  return {
    lines: [
      ...band,
      ...traces.map((trace, at) => line(rows[at] ?? [], name, trace.dashed ? "dashed" : "thin", trace.colour)),
    ],
    shaded: rows.flat().flatMap((row) => (row && typeof row[name] === "string" ? row.step : [])),
  };
}

function textOf(name: Name, row?: Curve): string {
  if (!row || row[name] === null) return "";
  const spread = `, from ${figure(row.loss_low)} to ${figure(row.loss_high)} on ${counted(row.ranks, "rank")}`;
  return `${figure(row[name])}${name === "loss" && isSpread(row) ? spread : ""}`;
}

function extentOf(name: Name, all: Curve[]): string {
  const rows = all.filter((row) => row[name] !== null);
  const broken = rows.find((row) => typeof row[name] === "string");
  const peak = broken ?? rows.reduce((top, row) => (Number(row[name]) > Number(top[name]) ? row : top));
  return `Last ${figure(rows.at(-1)?.[name])}; ${broken ? "first" : "highest"} ${figure(peak[name])} at step ${peak.step}`;
}
