import { useMemo } from "preact/hooks";
import { useWhole } from "../api/answers";
import type { Float, Rollup, Tensor } from "../api/types";
import { type Line, type Lines, Plot } from "../charts/Plot";
import type { PageProps } from "../shell/page";
import { counted, figure } from "../text/numbers";
import { nonFiniteOf, STATISTICS, type Statistic, slotOf } from "../text/tensors";
import { Card } from "../ui/Card";
import { Choice, Toggle } from "../ui/controls";
import { Legend } from "../ui/Legend";
import { Failed } from "../ui/States";
import { ZoomOut } from "../ui/ZoomOut";

export const POINTS = 600;
const NAMES = Object.keys(STATISTICS) as Statistic[];
/** Of a single number, each of these is that number. */
const SIGNED: Statistic[] = ["max", "min", "mean"];

const isRealScalar = ({ count, shape, dtype }: Tensor) =>
  (count === 1 || shape?.every((size) => size === 1)) && !dtype.startsWith("complex");

interface Point {
  step: number;
  own?: Tensor;
  all?: Rollup;
}

export function History({ view, verdict, address, series, step }: PageProps & { series: Tensor[]; step?: number }) {
  const [first] = series;
  const known = NAMES.filter((name) => series.some((row) => row[name] !== null));
  const value = series.every(isRealScalar) ? known.find((name) => SIGNED.includes(name)) : undefined;
  const statistic = address.choice("statistic", NAMES) ?? value ?? known[0] ?? "max";
  const titleOf = (name: Statistic) => (name === value ? "Value" : STATISTICS[name]);
  const zoom = address.zoom("step");
  const log = address.flag("log");
  const several = first && verdict.ranks.length > 1;
  const asked = several ? { ...view, node: [first.node], points: POINTS } : null;
  const rollup = useWhole("runs/{run}/history/rollup", asked, (page) => page);
  const points = useMemo(() => pointsOf(series, rollup.data?.items ?? []), [series, rollup.data]);
  const data = useMemo(() => linesOf(points, statistic, log, step), [points, statistic, log, step]);
  const describe = (at: number) => {
    const { step, own, all } = points[at] ?? {};
    const facts = [
      own && figure(own[statistic]),
      own && nonFiniteOf(own),
      all &&
        `${figure(all[`${statistic}_low`])} to ${figure(all[`${statistic}_high`])} on ${counted(all.ranks, "rank")}`,
      all?.non_finite_ranks && `non-finite on ${counted(all.non_finite_ranks, "rank")}`,
    ];
    return `Step ${step}: ${facts.filter(Boolean).join("; ")}`;
  };
  const tools = (
    <>
      <ZoomOut {...zoom} />
      <Choice
        label="Statistic"
        value={statistic}
        among={NAMES.map((name) => [name, titleOf(name)])}
        set={(name) => address.set({ statistic: name })}
      />
      <Toggle label="Log scale" value={log} set={(on) => address.set({ log: on })} />
    </>
  );
  return (
    <Card title="History" tools={tools}>
      <Plot
        label={`${titleOf(statistic)} over steps`}
        data={data}
        hint={`${log ? "Absolute values. " : ""}Click to go to a step, or drag to zoom in.`}
        describe={describe}
        {...zoom}
        pick={(at) => address.set({ step: points[at]?.step })}
      />
      {rollup.error && <Failed error={rollup.error} retry={rollup.retry} />}
      <Legend
        keys={[
          { label: `Rank ${first?.rank}`, paint: "var(--accent)", shape: "line" },
          Boolean(several) && { label: "Lowest to highest of all ranks", paint: "var(--band)" },
          { label: several ? "NaN or Inf on any rank" : "NaN or Inf", paint: "var(--fault-mark)" },
        ]}
      />
    </Card>
  );
}

function pointsOf(series: Tensor[], rollup: Rollup[]): Point[] {
  const points = new Map<number, Point>(series.map((own) => [own.step, { step: own.step, own }]));
  for (const all of rollup.filter((each) => slotOf(each) === slotOf(series[0] ?? {}))) {
    points.set(all.step, { step: all.step, ...points.get(all.step), all });
  }
  return [...points.values()].sort((one, other) => one.step - other.step);
}

function linesOf(points: Point[], statistic: Statistic, log: boolean, step?: number): Lines {
  const line = (style: Line["style"], pick: (point: Point) => Float | null | undefined): Line => ({
    style,
    colour: "accent",
    values: points.map(pick).map((value) => (typeof value === "string" ? Number(value) : value)),
  });
  const band = (["high", "low"] as const).map((end) => line("edge", ({ all }) => all?.[`${statistic}_${end}`]));
  return {
    xs: points.map((each) => each.step),
    lines: [...(points.some(({ all }) => all) ? band : []), line("line", ({ own }) => own?.[statistic])],
    log,
    shaded: points
      .filter(({ own, all }) => all?.non_finite_ranks || (own && nonFiniteOf(own)))
      .map((each) => each.step),
    markers: step === undefined ? [] : [{ x: step, label: `Step ${step}`, colour: "ink" }],
  };
}
