import { useAnswer } from "../api/answers";
import type { Hit, Page, Unchecked } from "../api/types";
import { type Parameters, tensorLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { figure, someOf, whole } from "../text/numbers";
import { slotOf } from "../text/tensors";
import { Card } from "../ui/Card";
import { Choice, Search, Stepper, Toggle } from "../ui/controls";
import { Name } from "../ui/Name";
import { PAGE_ROWS, Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";

type Row = Hit | Unchecked;

/** A repeated hit is one row, with its first value. */
export function HitsCard({ run, view, verdict, address, names }: PageProps & { names: string[] }) {
  const [watchpoint, match, unchecked] = [address.text("watchpoint"), address.text("match"), address.flag("unchecked")];
  const [rank, step, offset] = ["rank", "step", "offset"].map((each) => address.whole(each));
  const asked = { ...view, watchpoint, match, rank, step, group: true, offset, limit: PAGE_ROWS };
  const hits = useAnswer("runs/{run}/hits", unchecked ? null : asked);
  const skipped = useAnswer("runs/{run}/hits/unchecked", unchecked ? asked : null);
  const set = (changes: Parameters) => address.set({ ...changes, offset: null });
  const linkOf = ({ node, side, slot, occurrence, rank, step }: Row) =>
    tensorLink(view, {
      node: node ?? "",
      side: side ?? undefined,
      slot: slot ?? 0,
      occurrence: occurrence ?? 0,
      rank,
      step,
    });
  const columns: Column<Row>[] = [
    { title: "When", cell: (row) => someOf("step", row.step, row.last_step ?? row.step, row.step_count ?? 1) },
    { title: "Rank", kind: "number", cell: (row) => row.rank },
    {
      title: "Node",
      kind: "wide",
      cell: (row) => (row.node ? <Name name={row.node} href={linkOf(row)} /> : "All selected"),
    },
    { title: "Tensor", cell: (row) => row.node && slotOf(row) },
    {
      title: unchecked ? "Why not" : "What was found",
      cell: (row) => (
        <span class="name found-by">
          {"reason" in row ? row.reason : `${figure(row.actual)}, against ${row.parameter} ${figure(row.threshold)}`}
          <small>{row.watchpoint}</small>
        </span>
      ),
    },
    { title: "Times", kind: "number", cell: (row) => whole(row.count) },
  ];
  const filtered = [match, rank, step, offset].some((each) => each !== undefined);
  const none = unchecked ? "All of these were checked" : "No hits";
  const tools = (
    <>
      <Search label="Filter by node" value={match ?? ""} set={(text) => set({ match: text || null })} />
      <Choice
        label="Watchpoint"
        value={watchpoint ?? ""}
        among={[["", "All"], ...names.map((each) => [each, each] as const)]}
        set={(value) => set({ watchpoint: value || null })}
      />
      <Stepper label="Rank" any="all" value={rank} among={verdict.ranks} set={(value) => set({ rank: value })} />
      <Stepper label="Step" any="all" value={step} among={verdict.steps} set={(value) => set({ step: value })} />
      <Toggle label="Unchecked" value={unchecked} set={(value) => set({ unchecked: value })} />
    </>
  );
  return (
    <Card title={unchecked ? "Unchecked" : "Hits"} tools={tools}>
      <Loaded<Page<Row>> from={unchecked ? skipped : hits}>
        {(page) =>
          page.items.length ? (
            <>
              <Table rows={page.items} columns={columns} />
              <Pager page={page} go={(next) => address.set({ offset: next })} />
            </>
          ) : (
            <Empty title={run.progress.busy ? "None so far" : filtered ? "None fit these filters" : none} />
          )
        }
      </Loaded>
    </Card>
  );
}
