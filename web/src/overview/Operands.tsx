import type { Finding, Node } from "../api/types";
import { type Extreme, nodeLink, type Place, tensorLink, type View } from "../shell/address";
import { type Described, slotOf } from "../text/tensors";
import { capital, split } from "../text/words";
import { statisticColumns } from "../ui/statistics";
import { Table } from "../ui/Table";
import { evidenceOf } from "./evidence";

const MAX_INPUTS = 12;

interface Props {
  view: View;
  finding: Finding;
  /** The finding's own tensor. */
  place: Place;
  found?: Node;
}

interface Row extends Described {
  title: string;
  place?: Place;
  from?: string | null;
  /** The element that the finding blames. */
  extreme?: Extreme;
}

/** The tensors that a finding rests on, each leading to its values. */
export function Operands({ view, finding, place, found }: Props) {
  const { inputs = [], tensor, other, other_ranks: others, gradient, before } = evidenceOf(finding);
  const { rank, step } = finding;
  const dumped = (position: number): Place | undefined => {
    const rows = [
      ...(found?.tensors.items.filter((each) => each.side === "input" && each.slot === position) ?? []),
      ...(found?.inputs.items.find((each) => each.position === position)?.tensors ?? []),
    ];
    return rows.find((each) => each.occurrence === (place.occurrence ?? 0)) ?? rows[0];
  };
  const rows: Row[] = inputs
    .slice(0, MAX_INPUTS)
    .map((each) => ({ ...each, title: `Input ${each.slot}`, place: dumped(each.slot ?? 0), from: each.node }));
  if (before?.node) rows.push({ ...before, title: "Before it", place: { node: before.node, rank, step } });
  if (tensor) rows.push({ ...tensor, title: other ? `On rank ${rank}` : capital(slotOf(place as Described)), place });
  if (other && others) rows.push({ ...other, title: `On rank ${others[0]}`, place: { ...place, rank: others[0] } });
  if (gradient) rows.push({ ...gradient, title: "Its gradient" });
  if (!rows.length) return null;
  return (
    <Table
      rows={rows}
      columns={[
        {
          title: "Tensor",
          cell: (row) => (row.place ? <a href={tensorLink(view, row.place, row.extreme)}>{row.title}</a> : row.title),
        },
        ...statisticColumns(["min", "max", "mean"]),
        {
          title: inputs.length ? "From" : "",
          kind: "wide",
          cell: ({ from }) =>
            from && (
              <a href={nodeLink(view, { node: from, rank, step })} title={from}>
                {split(from)[1]}
              </a>
            ),
        },
      ]}
    />
  );
}
