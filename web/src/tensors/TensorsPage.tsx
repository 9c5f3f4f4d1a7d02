import { useAnswer } from "../api/answers";
import type { Tensor } from "../api/types";
import { type Parameters, tensorLink } from "../shell/address";
import { momentOf, type PageProps } from "../shell/page";
import { slotOf } from "../text/tensors";
import { Search, Stepper, Toggle } from "../ui/controls";
import { Hits } from "../ui/Hits";
import { Name } from "../ui/Name";
import { PAGE_ROWS, Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { statisticColumns } from "../ui/statistics";
import { type Column, Table } from "../ui/Table";

/** The tensors of one rank's step, in the order of execution or by a statistic. */
export function TensorsPage(props: PageProps) {
  const { view, verdict, address } = props;
  const { rank, step } = momentOf(props);
  const [match, sort, nonFinite] = [address.text("match"), address.text("sort"), address.flag("non_finite")];
  const asked = { rank, step, match, sort, non_finite: nonFinite, offset: address.whole("offset"), limit: PAGE_ROWS };
  const answer = useAnswer("runs/{run}/tensors", { ...view, ...asked });
  const set = (changes: Parameters) => address.set({ ...changes, offset: null });
  const sortOf = (name: string): Column<Tensor>["sort"] => ({
    href: address.with({ sort: `${name}:${sort === `${name}:desc` ? "asc" : "desc"}`, offset: null }),
    order: sort === `${name}:desc` ? "descending" : sort === `${name}:asc` ? "ascending" : undefined,
  });
  const columns: Column<Tensor>[] = [
    {
      title: "Order",
      kind: "number",
      cell: (row) => <span class="muted">{row.order}</span>,
      sort: { href: address.with({ sort: null, offset: null }), order: sort ? undefined : "ascending" },
    },
    { title: "Node", kind: "wide", cell: (row) => <Name name={row.node} href={tensorLink(view, row)} /> },
    { title: "Tensor", cell: slotOf },
    { title: "Role", cell: (row) => <span class="muted">{row.role}</span> },
    ...statisticColumns(["min", "max", "mean", "std"], sortOf),
    { title: "Hits", cell: (row) => <Hits view={view} tensor={row} /> },
  ];
  return (
    <div class="stack">
      <div class="heading">
        <h1>Tensors</h1>
        <div class="tools">
          <Search label="Filter by name" value={match ?? ""} set={(text) => set({ match: text || null })} />
          <Toggle label="Only with NaN or Inf" value={nonFinite} set={(value) => set({ non_finite: value })} />
          <Stepper label="Rank" value={rank} among={verdict.ranks} set={(value) => set({ rank: value })} />
          <Stepper label="Step" value={step} among={verdict.steps} set={(value) => set({ step: value })} />
        </div>
      </div>
      <section class="card">
        <Loaded from={answer}>
          {(page) =>
            page.items.length ? (
              <>
                <Table rows={page.items} columns={columns} />
                <Pager page={page} go={(offset) => address.set({ offset })} />
              </>
            ) : (
              <Empty
                title={match || nonFinite ? "No tensor fits these filters" : "This rank has no tensors at this step"}
              />
            )
          }
        </Loaded>
      </section>
    </div>
  );
}
