import { useMemo } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Finding, Overview, Verdict } from "../api/types";
import { colour, ramp, rampPaint } from "../charts/colours";
import { Grid } from "../charts/Grid";
import type { Cell, Cells } from "../charts/paintGrid";
import { Address, pageLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { counted, span, spans, whole } from "../text/numbers";
import { capital } from "../text/words";
import { Card } from "../ui/Card";
import { Legend } from "../ui/Legend";
import { Empty, Loaded } from "../ui/States";
import { evidenceOf } from "./evidence";

const BOUNDS = ["first_rank", "last_rank", "first_step", "last_step"] as const;

export function HeatMap(props: PageProps) {
  const { view, verdict, address } = props;
  const bounds = Object.fromEntries(BOUNDS.map((name) => [name, address.whole(name)]));
  const answer = useAnswer("runs/{run}/overview", { ...view, ...bounds });
  const tools = Object.values(bounds).some((each) => each !== undefined) ? (
    <a class="button" href={address.with(Object.fromEntries(BOUNDS.map((name) => [name, null])))}>
      Show the whole run
    </a>
  ) : (
    <span class="muted">{extentOf(verdict)}</span>
  );
  const shown = view.attempt === undefined ? "the history" : `attempt ${view.attempt}`;
  return (
    <Card title={verdict.attempts.length > 1 ? `Ranks and steps of ${shown}` : "Ranks and steps"} tools={tools}>
      <Loaded from={answer}>
        {(map) => (map.rank.length ? <Bins {...props} map={map} /> : <Empty title="No step has tensors here" />)}
      </Loaded>
    </Card>
  );
}

/** The attempt that holds an abandoned fault. Zooming in goes on in that attempt's own overview. */
export function AbandonedHeatMap(props: PageProps) {
  const verdict = useAnswer("runs/{run}/verdict", props.view);
  const address = new Address(pageLink(props.view));
  return <Loaded from={verdict}>{(found) => <HeatMap {...props} verdict={found} address={address} />}</Loaded>;
}

export const extentOf = ({ tensors, ranks, steps }: Verdict) =>
  `${counted(tensors, "tensor")}; ${spans("rank", ranks)}; ${spans("step", steps)}`;

function Bins({ view, verdict, address, map }: PageProps & { map: Overview }) {
  const indexOf = ({ row, column }: Cell) => row * map.steps.length + column;
  const cells = useMemo(() => cellsOf(map, verdict.findings), [map, verdict]);
  const binned = [...map.ranks, ...map.steps].some(([first, last]) => first !== last);
  const describe = (cell: Cell) => {
    const at = indexOf(cell);
    const [ranks = [], steps = []] = [map.ranks[cell.row], map.steps[cell.column]];
    const within = `${span("rank", ranks[0] ?? 0, ranks[1] ?? 0)}, ${span("step", steps[0] ?? 0, steps[1] ?? 0)}`;
    if (!map.tensors[at]) return `${capital(within)}: no data`;
    const facts = [
      map.faults[at] && "a fault begins",
      `${whole(map.non_finite[at])} of ${counted(map.tensors[at], "tensor")} non-finite`,
      map.hits[at] && counted(map.hits[at], "hit"),
      map.missing[at] && `${counted(map.missing[at], "cell")} with no data`,
    ];
    const where = `Rank ${map.rank[at]}, step ${map.step[at]}`;
    return `${where}: ${facts.filter(Boolean).join(", ")}${binned ? ` (the worst of ${within})` : ""}`;
  };
  const pick = (cell: Cell) => {
    const at = indexOf(cell);
    const place = { rank: map.rank[at], step: map.step[at], non_finite: Boolean(map.non_finite[at]) };
    location.assign(pageLink(view, "tensors", place));
  };
  const zoom = (first: Cell, last: Cell) =>
    location.assign(
      address.with({
        first_rank: map.ranks[first.row]?.[0],
        last_rank: map.ranks[last.row]?.[1],
        first_step: map.steps[first.column]?.[0],
        last_step: map.steps[last.column]?.[1],
      }),
    );
  const isSparse = map.steps.some(([, last = 0], at) => {
    const next = map.steps[at + 1]?.[0] ?? 0;
    return next > last + 1 && verdict.steps.includes(last + 1);
  });
  const fault = Math.max(0, map.faults.findIndex(Boolean));
  return (
    <>
      <Grid
        label="Heat map of ranks and steps"
        cells={cells}
        largest={[160, 40]}
        maxHeight={260}
        hint="Steps run from left to right. Click a cell for its tensors, or drag to zoom in."
        start={{ row: Math.floor(fault / cells.columns), column: fault % cells.columns }}
        {...{ describe, pick, zoom }}
      />
      {isSparse && <p class="muted">Only the steps that were recorded with their tensors are shown.</p>}
      <Legend
        keys={[
          map.faults.some(Boolean) && { label: "A fault begins", paint: "var(--ink)", shape: "mark" },
          { label: "Tensors with NaN or Inf", paint: rampPaint("fault-low", "fault-mark"), shape: "ramp" },
          { label: "Watchpoint hits", paint: "var(--hit)" },
          { label: "NaN or Inf from no fault", paint: "var(--harmless)" },
          { label: "Finite", paint: "var(--finite)" },
          map.missing.some(Boolean) && { label: "No data", paint: "var(--edge)" },
        ]}
      />
    </>
  );
}

function cellsOf(map: Overview, findings: Finding[]): Cells {
  const faults = findings.filter((each) => each.kind === "non_finite" && each.severity === "fault");
  const origins = faults.map((each) => ({ step: each.step, ranks: new Set(evidenceOf(each).spread?.ranks) }));
  const looks: Cells["looks"] = () => {
    const shade = ramp("fault-low", "fault-mark");
    const [missing = "", hit = "", harmless = "", finite = ""] = ["edge", "hit", "harmless", "finite"].map(colour);
    return ({ row, column }) => {
      const at = row * map.steps.length + column;
      const [rank = 0, step = 0, tensors = 0, bad = 0] = [map.rank, map.step, map.tensors, map.non_finite].map(
        (each) => each[at],
      );
      const mark = Boolean(map.faults[at]);
      if (bad && origins.some((each) => each.step <= step && (!each.ranks.size || each.ranks.has(rank)))) {
        return { fill: shade(bad / tensors), salient: true, mark, text: whole(bad) };
      }
      return { fill: map.missing[at] ? missing : map.hits[at] ? hit : bad ? harmless : finite, mark };
    };
  };
  return {
    rows: map.ranks.length,
    columns: map.steps.length,
    rowLabel: (row) => `Rank ${map.ranks[row]?.[0]}`,
    columnLabel: (column) => String(map.steps[column]?.[0]),
    looks,
  };
}
