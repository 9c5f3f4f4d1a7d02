import { useMemo } from "preact/hooks";
import { useAnswer, useWhole } from "../api/answers";
import type { Tensor } from "../api/types";
import { nodeLink, pageLink } from "../shell/address";
import { momentOf, type PageProps } from "../shell/page";
import { slotOf } from "../text/tensors";
import { split } from "../text/words";
import { Choice, Stepper } from "../ui/controls";
import { Breakable } from "../ui/Name";
import { Empty, Loaded } from "../ui/States";
import { Histograms } from "./Histograms";
import { History, POINTS } from "./History";
import { Statistics } from "./Statistics";
import { ValuesCard } from "./ValuesCard";
import "./tensor.css";

export function TensorPage(props: PageProps) {
  const { view, verdict, address } = props;
  const node = address.text("node");
  const { rank, step } = momentOf(props);
  const asked = node ? { ...view, node: [node], rank, points: POINTS } : null;
  const history = useWhole("runs/{run}/history", asked, (page) => page);
  if (!node) {
    return (
      <Empty title="No tensor is chosen">
        <a href={pageLink(view, "tensors")}>See all tensors</a>
      </Empty>
    );
  }
  const [scope, leaf] = split(node);
  return (
    <div class="stack">
      <div class="heading">
        <div>
          <h1>{leaf}</h1>
          <p class="muted scope-name">
            <Breakable text={scope.slice(0, -1)} />
          </p>
        </div>
        <div class="tools">
          <Stepper label="Rank" value={rank} among={verdict.ranks} set={(value) => address.set({ rank: value })} />
          <Stepper label="Step" value={step} among={verdict.steps} set={(value) => address.set({ step: value })} />
          <div class="actions">
            <a class="button" href={pageLink(view, "watchpoints", { watch: node, side: address.text("side") })}>
              Add a watchpoint
            </a>
            {history.data?.items[0]?.graph !== "" && (
              <a class="button" href={nodeLink(view, { node, rank, step })}>
                Show in the graph
              </a>
            )}
          </div>
        </div>
      </div>
      <Loaded from={history}>{({ items }) => <OfNode {...props} rows={items} step={step} />}</Loaded>
    </div>
  );
}

/** `rows` are of all the node's tensors, and a long history lacks some steps. */
function OfNode(props: PageProps & { rows: Tensor[]; step?: number }) {
  const { view, address, rows, step } = props;
  const slots = useMemo(() => new Map(rows.map((row) => [slotOf(row), row])), [rows]);
  const side = address.choice("side", ["input", "output"]);
  const wanted = slotOf({ side, slot: address.whole("slot"), occurrence: address.whole("occurrence") });
  const slot = slots.has(wanted)
    ? wanted
    : ([...slots.keys()].find((each) => each.startsWith("output")) ?? slotOf(rows[0] ?? {}));
  const series = useMemo(() => rows.filter((row) => slotOf(row) === slot), [rows, slot]);
  const near = series.findLast((row) => row.step <= (step ?? 0)) ?? series[0];
  const lacking = near && near.step !== step;
  const single = useAnswer(
    "runs/{run}/tensors",
    lacking ? { ...view, rank: near.rank, step, match: near.node.slice(-1000), limit: 5000 } : null,
  );
  if (!near) return <Empty title="This node has no tensors" />;
  const row = lacking ? single.data?.items.find((each) => each.node === near.node && slotOf(each) === slot) : near;
  const choose = (title: string) => {
    const { side, slot, occurrence } = slots.get(title) ?? near;
    address.set({ side, slot, occurrence: occurrence || null, slice: null, cell: null, extreme: null });
  };
  return (
    <>
      <section class="card figures" aria-label="Statistics">
        <Choice label="Tensor" value={slot} among={[...slots.keys()].sort().map((each) => [each, each])} set={choose} />
        {row ? (
          <Statistics view={view} row={row} />
        ) : (
          <span class="muted">
            {single.error?.message ?? (single.data ? `It was not dumped at step ${step}.` : "Loading")}
          </span>
        )}
      </section>
      <div class="pair">
        <History {...props} series={series} />
        <Histograms series={series} step={step} pick={(value) => address.set({ step: value })} />
      </div>
      {row && <ValuesCard {...props} row={row} />}
    </>
  );
}
