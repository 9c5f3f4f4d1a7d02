import { useMemo } from "preact/hooks";
import { useWhole } from "../api/answers";
import type { Finding, RankTimes as Times } from "../api/types";
import { type Lines, Plot } from "../charts/Plot";
import type { View } from "../shell/address";
import { counted, figure } from "../text/numbers";
import { capital } from "../text/words";
import { Card } from "../ui/Card";
import { Legend } from "../ui/Legend";
import { Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { evidenceOf } from "./evidence";

const MAX_ROWS = 8;
const PHASES = ["loading", "forward", "backward", "update", "waiting"] as const;

const ownOf = ({ seconds, waiting }: Times) => Number(seconds) - Number(waiting);

/** For a straggler: what each rank's step goes on, while it was slow. */
export function RankTimes({ view, finding }: { view: View; finding: Finding }) {
  const { spread } = evidenceOf(finding);
  const asked = { ...view, first_step: finding.step, last_step: spread?.last_step };
  const answer = useWhole("runs/{run}/ranks/times", asked, (page) => page);
  const steps = answer.data?.items.find(({ rank }) => rank === finding.rank)?.steps;
  const tools = steps && (
    <span class="muted">
      Mean seconds of {counted(steps, "step")} from step {finding.step}
    </span>
  );
  return (
    <Card title="Times by rank" tools={tools}>
      <Loaded from={answer}>{({ items }) => <Ranks ranks={items} slow={spread?.ranks ?? []} />}</Loaded>
    </Card>
  );
}

function Ranks({ ranks, slow }: { ranks: Times[]; slow: number[] }) {
  const sorted = [...ranks].sort((one, other) => ownOf(other) - ownOf(one));
  const [isMany, median] = [ranks.length > MAX_ROWS, sorted[sorted.length >> 1]];
  const rows = isMany && median ? [...new Set([...sorted.slice(0, MAX_ROWS >> 1), median])] : sorted;
  const longest = Math.max(...rows.map(({ seconds }) => Number(seconds)));
  const width = (seconds: number) => ({ width: `${(100 * seconds) / longest}%` });
  const data = useMemo(
    (): Lines => ({
      xs: ranks.map(({ rank }) => rank),
      lines: [{ style: "dots", colour: "accent", values: ranks.map(ownOf) }],
      log: false,
    }),
    [ranks],
  );
  const phase = (name: (typeof PHASES)[number]): Column<Times> => ({
    title: capital(name),
    kind: "number",
    cell: (row) => figure(row[name], 3),
  });
  return (
    <>
      {isMany && (
        <Plot
          label="Own work by rank"
          data={data}
          height={170}
          hint="Each rank's own work, in seconds."
          describe={(at) => `Rank ${ranks[at]?.rank}: ${figure(data.lines[0]?.values[at], 3)} s of its own work`}
          pick={() => {}}
        />
      )}
      <Table
        rows={rows}
        marked={({ rank }) => slow.includes(rank)}
        columns={[
          { title: "Rank", cell: (row) => `Rank ${row.rank}${isMany && row === median ? ", the median" : ""}` },
          {
            title: "Step",
            kind: "wide",
            cell: (row) => (
              <span class="shares">
                <i style={width(ownOf(row))} />
                <i style={width(Number(row.waiting))} />
              </span>
            ),
          },
          { title: "Own work", kind: "number", cell: (row) => figure(ownOf(row), 3) },
          ...PHASES.map(phase),
        ]}
      />
      <Legend
        keys={[
          { label: "Its own work", paint: "var(--accent)" },
          { label: "Waiting for others, which also counts in the phase where it waits", paint: "var(--finite)" },
        ]}
      />
    </>
  );
}
