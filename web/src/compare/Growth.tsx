import { useMemo } from "preact/hooks";
import type { Comparison, Pair } from "../api/types";
import { type Lines, Plot } from "../charts/Plot";
import { type Address, tensorLink, type View } from "../shell/address";
import { figure, spans, whole } from "../text/numbers";
import { slotOf } from "../text/tensors";
import { split } from "../text/words";
import { Badge } from "../ui/Badge";
import { Card } from "../ui/Card";
import { Toggle } from "../ui/controls";
import { Legend } from "../ui/Legend";
import { Name } from "../ui/Name";
import { Pager, pageOf } from "../ui/Pager";
import { Table } from "../ui/Table";
import { ZoomOut } from "../ui/ZoomOut";

/** The error along the order of execution, as a plot and as rows. */
export function Growth({ found, view, address }: { found: Comparison; view: View; address: Address }) {
  const pairs = found.growth.items;
  const first = useMemo(() => firstOf(found), [found]);
  const data = useMemo(() => linesOf(pairs, first), [pairs, first]);
  const differing = pairs.filter((each) => each.agreement === "different" || each === first);
  const all = !differing.length || address.flag("agreeing");
  const page = pageOf(all ? pairs : differing, address.whole("offset") ?? 0);
  const zoom = address.zoom("pair");
  const describe = (at: number) => {
    const pair = pairs[at];
    if (!pair) return "";
    const error = [`error ${figure(pair.error)}`, pair.mismatch].filter(Boolean).join("; ");
    return `Step ${pair.step}, ${split(pair.node)[1]}, ${slotOf(pair)}: ${error}`;
  };
  const cut = found.growth.next_offset === null ? "" : `; the first ${whole(pairs.length)} tensors`;
  const extent = `Rank ${pairs[0]?.rank}, ${spans("step", [...new Set(pairs.map((each) => each.step))])}${cut}`;
  return (
    <>
      <Card
        title="Error along the order of execution"
        tools={
          <>
            <ZoomOut {...zoom} />
            <span class="muted">{extent}</span>
          </>
        }
      >
        <Plot
          label="Relative error of each tensor"
          data={data}
          hint="Click a point for its tensor, or drag to zoom in."
          describe={describe}
          {...zoom}
          pick={(at) => pairs[at] && location.assign(tensorLink(view, pairs[at]))}
        />
        <Legend
          keys={[
            { label: "Within tolerance", paint: "var(--accent)" },
            { label: "Different", paint: "var(--fault-mark)" },
            { label: "Shapes or non-finite values differ", paint: "var(--fault-wash)" },
            { label: "Tolerance", paint: "var(--edge)", shape: "line" },
          ]}
        />
      </Card>
      <Card
        title="Tensors"
        tools={
          differing.length > 0 && (
            <Toggle
              label="Those that agree too"
              value={all}
              set={(value) => address.set({ agreeing: value, offset: null })}
            />
          )
        }
      >
        <Table
          rows={page.items}
          marked={(each) => each === first}
          columns={[
            { title: "Step", kind: "number", cell: (each) => each.step },
            {
              title: "Node",
              kind: "wide",
              cell: (each) => <Name name={each.node} href={tensorLink(view, each)} />,
            },
            { title: "Tensor", cell: slotOf },
            { title: "Agreement", cell: (each) => <Badge kind={each.agreement} /> },
            { title: "Error", kind: "number", cell: (each) => figure(each.error, 3) },
            { title: "Tolerance", kind: "number", cell: (each) => figure(each.tolerance, 3) },
            { title: "Cosine", kind: "number", cell: (each) => figure(each.cosine, 6) },
            { title: "Mismatch", cell: (each) => <span class="bad">{each.mismatch}</span> },
          ]}
        />
        <Pager page={page} go={(next) => address.set({ offset: next })} />
      </Card>
    </>
  );
}

function firstOf({ first, growth }: Comparison): Pair | undefined {
  const order = (first?.evidence.tensor as Partial<Pair> | undefined)?.order;
  const own = growth.items.filter((each) => each.step === first?.step && each.node === first.node);
  return own.find((each) => each.order === order) ?? own[0];
}

function linesOf(pairs: Pair[], first?: Pair): Lines {
  const errors = (different: boolean) =>
    pairs.map(({ agreement, error }) =>
      (agreement === "different") === different && error !== null ? Number(error) : null,
    );
  return {
    xs: pairs.map((_, at) => at),
    lines: [
      { style: "dashed", colour: "edge", values: pairs.map(({ tolerance }) => Number(tolerance) || undefined) },
      { style: "dots", colour: "accent", values: errors(false) },
      { style: "dots", colour: "fault-mark", values: errors(true) },
    ],
    log: true,
    shaded: pairs.flatMap((each, at) => (each.mismatch ? at : [])),
    markers: first
      ? [{ x: pairs.indexOf(first), label: `First divergence: ${split(first.node)[1]}`, colour: "ink" }]
      : [],
  };
}
