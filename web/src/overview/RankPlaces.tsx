import { useAnswer } from "../api/answers";
import type { Finding, RankGroup } from "../api/types";
import type { View } from "../shell/address";
import { counted, figure, spans, whole } from "../text/numbers";
import { capital } from "../text/words";
import { Badge } from "../ui/Badge";
import { Card } from "../ui/Card";
import { Source } from "../ui/Source";
import { Loaded } from "../ui/States";
import { Table } from "../ui/Table";
import { evidenceOf } from "./evidence";

const MAX_GROUPS = 40;

/** For a job that has stopped: the job's ranks, grouped by where they are. */
export function RankPlaces({ view, finding }: { view: View; finding?: Finding }) {
  const { attempt, blamed, dead, raised_on: raised, waiting = [] } = finding ? evidenceOf(finding) : {};
  const answer = useAnswer("runs/{run}/ranks/places", { run: view.run, attempt, limit: 5_000 });
  const culprits = blamed ?? dead ?? raised ?? [];
  const holds = (group: RankGroup, ranks: number[]) =>
    ranks.some((rank) => group.ranks.some(([first = 0, last = 0]) => first <= rank && rank <= last));
  const awaited = (group: RankGroup) =>
    waiting.filter((line) => holds(group, line.ranks)).flatMap((line) => line.waits_for);
  return (
    <Card title="Where the ranks are">
      <Loaded from={answer}>
        {({ items }) => (
          <>
            <Table
              rows={[...items]
                .sort((a, b) => Number(holds(b, culprits)) - Number(holds(a, culprits)))
                .slice(0, MAX_GROUPS)}
              marked={(group) => holds(group, culprits)}
              columns={[
                {
                  title: "Ranks",
                  cell: (group) => (
                    <span class="actions">
                      {capital(spans("rank", ranksOf(group)))}
                      {holds(group, culprits) && <Badge kind="fault" text="Cause" />}
                    </span>
                  ),
                },
                { title: "Where", kind: "wide", cell: (group) => <Place halt={group.halt} /> },
                { title: "Last collective", cell: ({ halt }) => <Collective call={halt?.calls.at(-1)} /> },
                {
                  title: "Still for",
                  kind: "number",
                  cell: ({ halt }) => (halt && halt.still >= 1 ? `${figure(Math.round(halt.still))} s` : ""),
                },
                {
                  title: "Waits for",
                  cell: (group) => {
                    const ranks = [...new Set(awaited(group))].sort((a, b) => a - b);
                    return ranks.length > 0 && capital(spans("rank", ranks));
                  },
                },
              ]}
            />
            {items.length > MAX_GROUPS && (
              <p class="muted">And {counted(items.length - MAX_GROUPS, "larger group")}.</p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}

type Halt = NonNullable<RankGroup["halt"]>;

const ranksOf = (group: RankGroup) =>
  group.ranks.flatMap(([first = 0, last = 0]) => Array.from({ length: last - first + 1 }, (_, at) => first + at));

function stateOf({ state, has_ended: hasEnded, step, place }: Halt): string {
  if (step === null) return "As its flight recorder's dump shows it";
  if (state === "closed") return "Has left the training loop";
  if (state === "raised") return `Raised ${place}`;
  return hasEnded ? `Was killed, or died, ${place}` : capital(place);
}

function Place({ halt }: { halt: Halt | null }) {
  if (!halt) return <span class="muted">No report of a stall</span>;
  return (
    <div class="place">
      <strong>{stateOf(halt)}</strong>
      {halt.source && <Source source={halt.source} code={halt.code} />}
      {halt.error && <span class="muted">{halt.error}</span>}
      {halt.stack.length > 0 && (
        <details>
          <summary>Stack</summary>
          <pre class="mono">{halt.stack.join("\n")}</pre>
        </details>
      )}
    </div>
  );
}

function Collective({ call }: { call?: Halt["calls"][number] }) {
  if (!call) return null;
  const size = call.count === null ? "" : `${whole(call.count)} × ${call.dtype}`;
  return (
    <span class="name">
      <span>
        {call.op} {call.seq}
      </span>
      <small>{size}</small>
      <small title={call.source ?? undefined}>{call.source?.split("/").at(-1)}</small>
    </span>
  );
}
